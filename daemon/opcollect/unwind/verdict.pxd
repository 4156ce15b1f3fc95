from opcollect.unwind.graph cimport Block, Graph
from opcollect.unwind.region cimport Evidence

cdef bint judge(Graph graph, Block *entry, Evidence evidence) noexcept
