"""The opcode maps of x86-64. x86_opcodes.pxd says what their letters mean."""

cdef const char *ONE_BYTE = (
    b"eEgGaa..eEgGaa.." b"eEgGaa..eEgGaa.." b"eEgGaap.eEgGaap." b"eEgGaap.nMnM--p."
    b"pppppppppppppppp" b"****************" b"...Gpppp*G*G...." b"****************"
    b"MM.MnnxMeMgMEM.M" b"********a*.-**-a" b"aa--****--******" b"****************"
    b"eE.*..MM.*..*..." b"eEeE...annnnnnnM" b"****....**.*...." b"p.pp*-MM--..--MM"
)
# Its immediate: b is a byte, z two or four by the operand size, v also eight, q an address.
cdef const char *IMMEDIATES = (
    b"    bz      bz  " b"    bz      bz  " b"    bz      bz  " b"    bz      bz  "
    b"                " b"                " b"        zzbb    " b"bbbbbbbbbbbbbbbb"
    b"bz b            " b"                " b"qqqq    bz      " b"bbbbbbbbvvvvvvvv"
    b"bb    bz        " b"                " b"bbbb    zz b    " b"                "
)
cdef const char *MAP_0F = (
    b".M...*.....*.n-n" b"nsnsnnnsnnnnnnMM" b"........nsnsMMnn" b".*.*............"
    b"GGGGGGGGGGGGGGGG" b"Gnnnnnnnnnnnnnnn" b"nnnnnnnnnnnnnnnn" b"nnnnnnn-....nnMs"
    b"****************" b"eeeeeeeeeeeeeeee" b"..*nEE.....EEEMG" b"MM.E..GGG*MEGGGG"
    b"xXnEnGnM********" b"nnnnnnsGnnnnnnnn" b"nnnnnnnsnnnnnnnn" b"nnnnnnnnnnnnnnn."
)
cdef const char *MAP_0F38 = (
    b"nnnnnnnnnnnn...." b"n...nn.n....nnn." b"nnnnnn..nnnn...." b"nnnnnn.nnnnnnnnn"
    b"nn.............." b"................" b"................" b"................"
    b"................" b"................" b"................" b"................"
    b"........nnnnnn.n" b"...........nnnnn" b"................" b"GM....G........."
)
cdef const char *MAP_0F3A = (
    b"........nnnnnnnn" b"....MMMM........" b"nnn............." b"................"
    b"nnn.n..........." b"................" b"nMnM............" b"................"
    b"................" b"................" b"................" b"................"
    b"............n..." b"...............n" b"................" b"................"
)
# VEX and EVEX share these three.
cdef const char *VEX_0F = (
    b"................" b"nsnsnnns........" b"........nsnsMMnn" b"................"
    b".nn.nnnn..nn...." b"Gnnnnnnnnnnnnnnn" b"nnnnnnnnnnnnnnnn" b"nnnnnnn-MMnnnnMs"
    b"................" b"nnnG....nn......" b"..............n." b"................"
    b"..n.nGn........." b"nnnnnnsGnnnnnnnn" b"nnnnnnnsnnnnnnnn" b"nnnnnnnnnnnnnnn."
)
cdef const char *VEX_0F38 = (
    b"nnnnnnnnnnnnnnnn" b"nnnnnnnnnnnnnnnn" b"nnnnnnnnnnnnnnnn" b"nnnnnnnnnnnnnnnn"
    b"nnnnnnnn.n.nnnnn" b"nnnnnn..nnnnn.n." b"..nnnnn.n......." b"nnnn.nnnnnnnnnnn"
    b"...n....nnnnnnnn" b"nnnn..nnnnnnnnnn" b"nnnn..nnnnnnnnnn" b"nn..nnnnnnnnnnnn"
    b"....n.nnn.nnnn.n" b"..nn..nn..nnnnnn" b"................" b"..GM.GMG........"
)
cdef const char *VEX_0F3A = (
    b"nnnnnnn.nnnnnnnn" b"....MMMMnMnM.nnn" b"nnnn.nnn........" b"nnnn....nMnM..nn"
    b"nnnnn.n.nnnnn..." b"nn..nnnn....nnnn" b"nMnM..nnnnnnnnnn" b"nnnn....nnnnnnnn"
    b"................" b"................" b"................" b"................"
    b"..n...........nn" b"..............nn" b"................" b"G..............."
)
