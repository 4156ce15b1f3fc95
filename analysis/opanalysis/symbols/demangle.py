"""Turns the names that compilers give to functions back into those of the source."""

import math
import re
from collections import Counter

_PLT = "@plt"
# The demangler recurses on the C stack, about once for each character at worst.
_MAX_MANGLED_LENGTH = 8192
_MAX_LENGTH = 65536
_SHORT_ENOUGH = 80

_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,3}_|B[0-9a-zA-Z]{0,3}_")
# Fewer than one real name in a hundred could, judged by its references, grow longer than this.
_SAFE_LENGTH = 10**8
# Each name that runs into the limits costs seconds, so after a few such the rest stay mangled.
_MAX_GIVEN_UP = 5
_given_up: set[str] = set()

# Patterns that are plain strings are compiled on first use, since most reports need few of them.
# LLVM makes local names unique with a number that differs from build to build.
_UNIQUE_NUMBER = r"\.(?:llvm|__uniq)\.\d+"
_OUTLINED = (
    r"(?P<parent>.*?)\.\.?(?:_omp_fn|omp_par|omp_outlined\.?(?P<body>_debug__)?"
    r"|omp_(?P<task>task)_entry\.)(?:\.(?P<number>\d+))?(?P<rest>\..*)?"
)

_RUST_LEGACY = r"(?a)_ZN(\d[\w$.]*)17h[0-9a-f]{16}E(\..*)?"
_RUST_LENGTH = re.compile(r"[1-9]\d{0,3}")
_RUST_ESCAPE = r"\$(SP|BP|RF|LT|GT|LP|RP|C|u[0-9a-f]{2,5})\$"
_RUST_PUNCTUATION = {
    "SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ",",
}  # fmt: skip

# Fortran compilers put names in lower case, which leaves capitals free to act as separators.
_NAME = r"[a-z][a-z0-9_$]*"
_GFORTRAN = rf"__({_NAME})(?:\.({_NAME}))?_MOD_([a-z0-9_$]\w*)(\..*)?"
_INTEL = rf"({_NAME}?)_mp_({_NAME}?)(?:_IP_({_NAME}))?_(\..*)?"
_FLANG = rf"_Q((?:[MSF](?:{_NAME})?)*P{_NAME})(\..*)?"

_CLONE_NOTE = r" \[clone [^\]]*\]"
# What gcc and LLVM append to a name that is not mangled: for a clone that an optimization made,
# for a version for one kind of CPU, and a bare number for a nested or a renamed function.
_CLONE_SUFFIX = (
    r"\.(?:\d+|(?:constprop|isra|part|lto_priv|specialized|llvm|__uniq|__part|clone|simdclone)\.\d+"
    r"|cold|localalias|argprom|argelim|default|resolver|ifunc|_M\w+|arch_[\w-]+"
    r"|(?:avx|s?sse|fma|bmi|amx)[\w-]*|mmx|popcnt|aes|pclmul|f16c|xop|gfni|vpclmulqdq)"
)
_CLONE = rf"([A-Za-z_$][\w$]*)(?:{_CLONE_SUFFIX})+"
# gfortran moves the body of a procedure that has an ENTRY statement into such a function.
_ENTRY_MASTER = r"master\.\d+\.(?=[a-z])"

# Brackets, and the things that hold a bracket character without opening or closing anything.
_BRACKET = re.compile(
    r"\boperator(?:\(\)|<=>|<<=?(?=[<(])|>>=?|->\*?|[<>]=?)|\(anonymous namespace\)|->|[<>()]"
)


def demangle(raw: str, *, is_intel_fortran: bool = False) -> str:
    """Return the name as in the source. One that is not mangled, or is malformed, is unchanged.

    Intel's `solver_mp_relax_` could be any compiler's external procedure, so it takes the flag.
    """
    if is_intel_fortran and (match := re.fullmatch(_INTEL, raw.removesuffix(_PLT))):
        *scopes, suffix = match.groups()
        return _with_clone("::".join(filter(None, scopes)), suffix) + raw[match.end() :]
    is_plain = "." not in raw and not raw.startswith("_")
    if is_plain or len(raw) > _MAX_MANGLED_LENGTH:
        return raw
    name = raw.removesuffix(_PLT)
    stub = raw[len(name) :]
    if "." in name:
        name = re.sub(_UNIQUE_NUMBER, "", name) or name
        if "omp_" in name and (outlined := re.fullmatch(_OUTLINED, name)):
            return _openmp(outlined) + stub
    return _function(name) + stub


def is_module_procedure(raw: str) -> bool:
    """Whether a name is mangled as by gfortran or flang. Intel's form does not tell by itself."""
    return raw.startswith(("__", "_Q")) and bool(_fortran(raw.removesuffix(_PLT)))


def source_name(name: str) -> str:
    """Return a demangled name without what the compiler added to tell its copies apart.

    An OpenMP region and a PLT stub remain functions of their own.
    """
    if "." not in name:
        return name
    function, bracket, region = re.sub(_CLONE_NOTE, "", name).partition(" [OpenMP ")
    if master := re.match(_ENTRY_MASTER, function):
        function = function[master.end() :]
    if clone := re.fullmatch(_CLONE, function):
        function = clone[1]
    return function + bracket + region


def shorten(name: str) -> str:
    """Return a demangled name with `...` for template arguments and parameters, until it fits."""
    short = name
    for template_depth, parameters in ((1, True), (0, True), (0, False)):
        if len(short) <= _SHORT_ENOUGH:
            break
        short = _elide(name, template_depth, parameters)
    return short


def _function(name: str) -> str:
    return _rust_legacy(name) or _cxx_or_rust(name) or _fortran(name) or name


def _with_clone(name: str, suffix: str | None) -> str:
    return f"{name} [clone {suffix}]" if suffix else name


def _openmp(match: re.Match[str]) -> str:
    words = ("OpenMP", match["task"] or "region", match["number"], match["body"] and "body")
    region = f"[{' '.join(filter(None, words))}]"
    return _with_clone(f"{_function(match['parent'])} {region}".lstrip(), match["rest"])


def _cxx_or_rust(name: str) -> str | None:
    if not name.startswith(("_Z", "_R")):
        return None
    mangled, dot, suffix = name.partition(".")
    # Each reference repeats an earlier part, which may hold references itself.
    growth = math.prod(uses + 1 for uses in Counter(_REFERENCE.findall(mangled)).values())
    try:
        plain = (
            _expand(mangled) if len(mangled) * growth < _SAFE_LENGTH else _expand_in_helper(mangled)
        )
    except (ValueError, OSError):
        return None
    return _with_clone(plain, dot + suffix) if plain and len(plain) <= _MAX_LENGTH else None


def _expand(mangled: str) -> str | None:
    import pycxxfilt  # A profile of C or Fortran never pays for this import.

    return pycxxfilt.demangle(mangled)


def _expand_in_helper(mangled: str) -> str:
    """Demangle in a process with limits, since a few hundred characters can stand for terabytes."""
    from opcore.helper import Helper, HelperDied

    if len(_given_up) >= _MAX_GIVEN_UP:
        return ""
    helper = Helper("opanalysis.symbols.demangle_worker", str(_MAX_LENGTH + 1), is_attached=True)
    try:
        return str(helper.ask(mangled))
    except HelperDied as death:
        if death.signal:
            _given_up.add(mangled)
        return ""


def _rust_legacy(name: str) -> str | None:
    """Demangle a legacy Rust name, which looks like C++ with a hash, and `$LT$` for punctuation."""
    if not (match := re.fullmatch(_RUST_LEGACY, name)):
        return None
    path, position, parts = match[1], 0, []
    while length := _RUST_LENGTH.match(path, position):
        position = length.end() + int(length[0])
        part = path[length.end() : position]
        parts.append(part[1:] if part.startswith("_$") else part)
    if position != len(path):
        return None
    plain = re.sub(_RUST_ESCAPE, _rust_character, "::".join(parts).replace("..", "::"))
    return _with_clone(plain, match[2])


def _rust_character(escape: re.Match[str]) -> str:
    character = _RUST_PUNCTUATION.get(escape[1]) or chr(int(escape[1][1:], 16))
    return character if character.isprintable() else escape[0]


def _fortran(name: str) -> str | None:
    if match := re.fullmatch(_GFORTRAN, name):
        *scopes, suffix = match.groups()
    elif match := re.fullmatch(_FLANG, name):
        scopes, suffix = re.split("[MSFP]", match[1]), match[2]
    else:
        return None
    return _with_clone("::".join(filter(None, scopes)), suffix)


def _elide(name: str, template_depth: int, parameters: bool) -> str:
    """Keep `template_depth` levels of template arguments, and the parameter lists if asked."""
    pieces: list[str] = []
    copied = 0
    # For each open bracket: its character, where its content starts, and the depth of templates.
    opened: list[tuple[str, int, int]] = []
    hidden_from: int | None = None  # The index in `opened` of the bracket that is being left out.
    for token in _BRACKET.finditer(name):
        bracket, at = token[0], token.start()
        if bracket in ("<", "("):
            # Rust's `<Type as Trait>::method` is a part of the path, not a list of arguments.
            is_template = bracket == "<" and at > 0 and not name.startswith("<impl ", at)
            depth = (opened[-1][2] if opened else 0) + is_template
            hide = depth > template_depth if bracket == "<" else not parameters
            if hide and hidden_from is None:
                hidden_from = len(opened)
            opened.append((bracket, token.end(), depth))
        elif opened and opened[-1][0] + bracket in ("<>", "()"):
            content_at = opened.pop()[1]
            if hidden_from == len(opened):
                hidden_from = None
                if at - content_at > len("..."):
                    pieces += name[copied:content_at], "..."
                    copied = at
    return "".join(pieces) + name[copied:]
