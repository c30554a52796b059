# Every lane of the device takes its neighbour's number from shared memory, squares it as a float
# and stores it. The one argument is the address of the results.

_start:
    csrr    t0, warps
    li      t1, worker
    wspawn  t0, t1

worker:
    # Only the first warp of a core gets the argument in a0, so it passes it on.
    csrr    t0, warp
    bnez    t0, .exchange
    lw      t0, 0(a0)
    sw.shared t0, 0x10000(zero)

.exchange:
    csrr    s0, mhartid
    slli    s1, s0, 2
    sw.shared s0, 0(s1)

    csrr    t0, warps
    csrr    t1, cores
    mul     t0, t0, t1
    barrier zero, t0

    # With two cores, the neighbour is in the other one.
    csrr    t1, lanes
    mul     t0, t0, t1
    addi    t0, t0, -1
    xor     t0, s0, t0
    slli    t0, t0, 2
    lw.shared t0, 0(t0)

    fcvt.s.wu t0, t0
    fmul.s  t0, t0, t0
    lw.shared t1, 0x10000(zero)
    add     t1, t1, s1
    sw      t0, 0(t1)
    # A core has room for one fence at a time, so its first warp does that for all.
    csrr    t0, warps
    csrr    t1, cores
    mul     t0, t0, t1
    barrier zero, t0
    csrr    t0, warp
    bnez    t0, .end
    fence
.end:
    tohost  zero
