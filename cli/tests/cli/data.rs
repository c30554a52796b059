//! `--set` and `--get`, raw and as `.npy`.

use crate::Desk;

const SWAP: &str = "csrr t0, core; bnez t0, .end; lw t0, x(zero); sw t0, y(zero); .end: tmc zero
    .data; x: .zero 12; y: .word 0";

/// A file as NumPy writes it.
fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let header = format!("{header:<117}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn parsed<T: npyz::Deserialize>(file: &[u8]) -> (Vec<u64>, Vec<T>) {
    let file = npyz::NpyFile::new(file).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

#[test]
fn raw_bytes_go_in_and_come_out_even_after_a_failure() {
    let desk = Desk::with_program(&SWAP.replace("tmc zero", "nop; nop; nop; join"));
    desk.write("in", b"hello, world");
    assert_eq!(desk.npu("run program --set x=in --get y=out").status, 1);
    assert_eq!(desk.read("out"), b"hell");
}

#[test]
fn any_order_and_endianness_reaches_the_device_as_little_endian_rows() {
    let desk = Desk::with_program(SWAP);
    for file in [
        npy("'<i2'", "False", "(2, 3)", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]),
        npy("'>i2'", "False", "(2, 3)", &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6]),
        npy("'<i2'", "True", "(2, 3)", &[1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6, 0]),
    ] {
        desk.write("in.npy", file);
        desk.npu("run program --set x=in.npy --get x=x.npy --get y=y.npy --get y:u32=word.NPY")
            .succeeded();
        assert_eq!(parsed::<i16>(&desk.read("x.npy")), (vec![2, 3], vec![1, 2, 3, 4, 5, 6]));
        assert_eq!(parsed::<u8>(&desk.read("y.npy")), (vec![4], vec![1, 0, 2, 0]));
        assert_eq!(parsed::<u32>(&desk.read("word.NPY")), (vec![1], vec![0x2_0001]));
    }
}

#[test]
fn bfloat16_converts_from_and_to_float32() {
    let desk = Desk::with_program(SWAP);
    let values = [1.0, -2.5, 1.0 + 1.0 / 256.0, 1.01, 0.0, f32::INFINITY];
    for file in [
        npy("'<f4'", "False", "(6,)", &values.map(f32::to_le_bytes).concat()),
        npy("'<f8'", "False", "(6,)", &values.map(|value| f64::from(value).to_le_bytes()).concat()),
    ] {
        desk.write("in.npy", file);
        desk.assert_refuses("run program --set x=in.npy", &["\"x\" has 12 bytes", "add :bf16"]);
        desk.npu("run program --set x:bf16=in.npy --get x=x.npy --get y=raw").succeeded();
        assert_eq!(
            parsed::<f32>(&desk.read("x.npy")).1,
            [1.0, -2.5, 1.0, 1.007_812_5, 0.0, f32::INFINITY]
        );
        assert_eq!(desk.read("raw"), [0x80, 0x3f, 0x20, 0xc0]);
    }
}

#[test]
fn each_bad_array_gets_one_line() {
    let desk = Desk::with_program(SWAP);
    let nested = format!("{}{}", "[".repeat(40), "]".repeat(40));
    for (file, cause) in [
        (
            npy("'<f4'", "False", "(2, 2)", &[0; 16]),
            "16 bytes (f32, shape [2, 2]), but \"x\" has 12",
        ),
        (npy("'<f4'", "False", "(3,)", &[0; 11]), "holds 11 of 12 bytes"),
        (npy("'<c8'", "False", "(1,)", &[0; 8]), "no use for type '<c8'"),
        (npy("'|O'", "False", "(1,)", &[0; 12]), "no use for type"),
        (npy("[('a', '<f4')]", "False", "(3,)", &[0; 12]), "not an array of plain numbers"),
        (npy(&nested, "False", "(3,)", &[0; 12]), "not an array of plain numbers"),
        (npy("'<f4'", "False", "(4294967296, 4294967296)", &[]), "impossibly large"),
        (npy("'<f4'", "False", "(0xffffffffff, 0xffffffffff)", &[]), "malformed"),
        (npy("'<f4'", "Maybe", "(3,)", &[0; 12]), "malformed"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "cut short or too long"),
        (b"\x93NUMPY".to_vec(), "cut short"),
        (b"1,2,3,4,5,6\n".to_vec(), "not a NumPy array"),
    ] {
        desk.write("in.npy", file);
        desk.assert_refuses("run program --set x=in.npy", &["in.npy", cause]);
    }
    desk.write("in.npy", npy("'<i2'", "False", "(6,)", &[0; 12]));
    desk.assert_refuses(
        "run program --set x:bf16=in.npy",
        &["holds i16, not bf16", "astype('float32')"],
    );
    desk.assert_refuses("run program --set x=in.npz", &["archive of arrays"]);
}

#[test]
fn float16_is_never_taken_for_bfloat16() {
    let desk = Desk::with_program(SWAP);
    desk.write("ones.npy", npy("'<f2'", "False", "(6,)", &[0x00, 0x3c].repeat(6)));
    desk.assert_refuses("run program --set x=ones.npy", &["holds float16", ":bf16", ":f16"]);
    for (element, one) in [("bf16", [0x80, 0x3f]), ("f16", [0x00, 0x3c])] {
        desk.npu(&format!("run program --set x:{element}=ones.npy --get y=raw")).succeeded();
        assert_eq!(desk.read("raw"), one.repeat(2));
    }
}
