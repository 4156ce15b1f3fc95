// Reads what packing.py wrote.

const COLUMN_TYPES = {
  0: Uint8Array,
  1: Uint8Array,
  2: Uint16Array,
  4: Uint32Array,
  8: Float64Array,
};

async function unpack(base64) {
  const characters = atob(base64);
  const compressed = new Uint8Array(characters.length);
  for (let index = 0; index < characters.length; index++) {
    compressed[index] = characters.charCodeAt(index);
  }
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const columnsStart = Math.ceil((4 + length) / 8) * 8;
  const text = new TextDecoder().decode(new Uint8Array(buffer, 4, length));
  // Not a reviver of JSON.parse, which is slow over tens of thousands of names.
  const withColumns = (value) => {
    if (!Array.isArray(value.$column)) {
      for (const key of Object.keys(value)) {
        if (value[key] && typeof value[key] === "object") value[key] = withColumns(value[key]);
      }
      return value;
    }
    const [itemSize, start, count] = value.$column;
    return new COLUMN_TYPES[itemSize](buffer, columnsStart + start, count);
  };
  return withColumns(JSON.parse(text));
}
