def serve(connection: int) -> None:
    """Give the calling thread its own descriptor table, and start processes until the socket ends.

    It first sends 0, or -errno if it cannot. A request has the command's words and then the
    environment's, each with a NUL and each list with one more, and a descriptor for standard input.
    The answer is a C int: the pid, or -errno.
    """
