// Finds functions by their names, and fits names into boxes.

/** A query is part of a name, /a regular expression/, or image:LABEL. Returns null for none. */
function queryTest(query, { functions, images }) {
  if (!query) return null;
  if (query.startsWith("image:")) {
    const wanted = query.slice("image:".length);
    const isExact = images.some((image) => image.path && image.label === wanted);
    const marks = images.map((image) =>
      isExact ? image.label === wanted : image.path.includes(wanted),
    );
    return (number) => marks[functions.images[number]];
  }
  const test = nameTest(query);
  return (number) => {
    const short = functions.shortNames[number];
    return (
      test(functions.names[number]) || (short && (test(short) || test(withoutParameters(short))))
    );
  };
}

function nameTest(query) {
  const pattern = /^\/(.+)\/$/.exec(query);
  if (pattern) {
    try {
      const expression = new RegExp(pattern[1]);
      return (name) => expression.test(name);
    } catch {
      // Half typed, or a path: search for it as it stands.
    }
  }
  // An ellipsis stands for anything, as it does where a name is shown.
  const parts = query.toLowerCase().split(/\.\.\.|…/);
  return (name) => {
    const lowered = name.toLowerCase();
    let from = 0;
    return parts.every((part) => {
      const at = lowered.indexOf(part, from);
      from = at + part.length;
      return at >= 0;
    });
  };
}

function withoutParameters(name) {
  return name.replace(/(?<=[\w>)])(?<!operator)\([^()]*\)( const)?/g, "");
}

/** Gives up the parameters, and then the start: names differ most at their ends. */
function fitName(name, room, widthOf) {
  const narrowest = 3;
  if (name.length * narrowest < room && widthOf(name) <= room) return name;
  const bare = withoutParameters(name);
  const end = bare.slice(-Math.floor(room / narrowest));
  const needed = widthOf(end);
  if (end === bare && needed <= room) return bare;
  for (
    let length = Math.min(Math.floor((end.length * room) / needed), end.length);
    length > 1;
    length--
  ) {
    const text = `…${end.slice(1 - length)}`;
    if (widthOf(text) <= room) return text;
  }
  return "";
}
