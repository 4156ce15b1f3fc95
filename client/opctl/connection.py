from opcore.connection import Connection, encode_request

__all__ = ["Connection", "encode_request"]
