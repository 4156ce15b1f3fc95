"""The helper process that demangles a name which may expand to terabytes, under limits."""

import resource
import sys

import pycxxfilt

from opcore.helper import serve

_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 2, resource.RLIMIT_AS: 256 * 1024**2}


def main(max_length: int) -> None:
    for limit, value in _LIMITS.items():
        resource.setrlimit(limit, (value, value))
    serve(lambda mangled: (pycxxfilt.demangle(mangled) or "")[:max_length])


if __name__ == "__main__":
    main(int(sys.argv[1]))
