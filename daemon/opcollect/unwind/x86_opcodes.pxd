# Each map has a letter for each opcode. These have a ModRM byte:
#   E, e  writes its r/m operand, of the full size or a byte      G, g  writes its reg operand
#   X, x  writes both                                             n     writes no general register
#   s     stores a vector                                         M     has a case of its own
# And these have none:
#   -     writes no general register    a  writes rax    p  is a prefix
#   *     has a case of its own         .  is unknown

cdef const char *ONE_BYTE
cdef const char *IMMEDIATES
cdef const char *MAP_0F
cdef const char *MAP_0F38
cdef const char *MAP_0F3A
cdef const char *VEX_0F
cdef const char *VEX_0F38
cdef const char *VEX_0F3A
