# The Mandelbrot set, one pixel a lane. Lanes leave the inner loop at different times, which is
# what `pred` is for.
#
# Arguments: output, pixels, width, limit, and as floats: left, top, x step, y step.

_start:
    sw.shared a0, 0(zero)
    csrr    t0, warps
    li      t1, worker
    wspawn  t0, t1

worker:
    lw.shared a0, 0(zero)
    # Each cluster draws the whole picture, a warp at a time.
    csrr    t0, cores
    csrr    t1, warps
    mul     s1, t0, t1
    slli    s1, s1, 4
    csrr    s0, mhartid
    remu    s0, s0, s1
    lw      s2, 12(a0)
    csrr    s3, lane_mask

pixel:
    lw      t2, 8(a0)
    remu    t0, s0, t2
    fcvt.s.wu t0, t0
    lw      t1, 24(a0)
    lw      a1, 16(a0)
    fmadd.s a1, t0, t1, a1      # the real part of c
    divu    t0, s0, t2
    fcvt.s.wu t0, t0
    lw      t1, 28(a0)
    lw      a2, 20(a0)
    fmadd.s a2, t0, t1, a2      # the imaginary part
    li      a3, 0
    li      a4, 0
    li      a5, 0

iterate:
    fmadd.s t0, a3, a3, a1
    fadd.s  t1, a3, a3
    fnmsub.s a3, a4, a4, t0
    fmadd.s a4, t1, a4, a2
    addi    a5, a5, 1
    fmul.s  t0, a3, a3
    fmadd.s t0, a4, a4, t0
    li      t1, 0x40800000      # 4.0
    flt.s   t0, t0, t1
    sltu    t1, a5, s2
    and     t0, t0, t1
    pred    t0, s3
    bnez    t0, iterate

    lw      t0, 0(a0)
    add     t0, t0, s0
    sb      a5, 0(t0)
    add     s0, s0, s1
    lw      t0, 4(a0)
    bltu    s0, t0, pixel
    fence
    tmc     zero
