use super::*;

const ROWS: &str = "affine_map<(d0, d1) -> (d0, d1)>";
const COLUMNS: &str = "affine_map<(d0, d1) -> (d1, d0)>";

fn run_of(operations: &[&str]) -> Option<u32> {
    let body =
        operations.iter().flat_map(|it| it.lines()).map(|line| format!("  {line} loc(\"a<\")\n"));
    let text = format!("func.func @f() {{\n{}}}\n", String::from_iter(body));
    ownership::run(&Function::parse(&Vec::from_iter(text.lines()))?)
}

/// Of an operation with those tiles and that map for its output, which goes to a buffer of that type.
fn run_of_generic(tiles: &str, map: &str, buffer: &str, offset: &str) -> Option<u32> {
    run_of(&[
        offset,
        &format!("%1 = hal.interface.binding.subspan binding(0) offset(%0) : memref<{buffer}>"),
        &format!(
            "%2 = linalg.generic {{indexing_maps = [{ROWS}, {map}]}} ins(%a : T) outs(%b : T) \
             attrs = {{distribution = [{tiles}]}} {{\n^bb0:\n  linalg.yield\n}}"
        ),
        &format!("iree_codegen.store_to_buffer %2, %1 : T into memref<{buffer}>"),
    ])
}

#[test]
fn a_run_is_as_many_tiles_as_make_whole_lines() {
    for (tiles, map, buffer, run) in [
        ("1, 0", "affine_map<(d0, d1) -> (d0)>", "16xf32", Some(16)),
        ("4, 16", ROWS, "64x64xf32", Some(1)),
        ("4, 16", ROWS, "64x64xi8", Some(4)),
        ("4, 8", ROWS, "64x48xf32", Some(2)),
        ("4, 8", ROWS, "64x20xf32", Some(3)),
        ("1, 64", ROWS, "?x21xf32", Some(16)),
        ("2, 64", ROWS, "?x384xf32", Some(1)),
        ("2, 64", ROWS, "?x?xf32", None),
        ("16, 4", COLUMNS, "64x64xf32", Some(1)),
        ("4, 16", COLUMNS, "64x64xf32", None),
        ("4, 16", ROWS, "64x64xf32, strided<[66, 1], offset: ?>", Some(8)),
        ("4, 16", ROWS, "64x64xi4", None),
        ("4, 16", "affine_map<(d0, d1) -> (d0)>", "64xf32", None),
    ] {
        let found = run_of_generic(tiles, map, buffer, "%0 = arith.constant 128 : index");
        assert_eq!(found, run, "{tiles} of {buffer}");
    }
}

#[test]
fn a_buffer_must_be_known_to_start_on_a_line() {
    for (offset, is_known) in [
        ("%0 = arith.constant 32 : index", false),
        ("%0 = arith.index_castui %x : i32 to index", false),
        (
            "%0 = util.assume.int %x[<umin = 0, umax = 0>, <umin = 64, umax = 64, udiv = 64>] : index",
            true,
        ),
        (
            "%0 = util.assume.int %x[<umin = 0, umax = 0>, <umin = 96, umax = 96, udiv = 96>] : index",
            false,
        ),
        ("%0 = util.assume.int %x<umin = 0, umax = 4096> : index", false),
    ] {
        assert_eq!(
            run_of_generic("4, 16", ROWS, "64x64xf32", offset).is_some(),
            is_known,
            "{offset}"
        );
    }
}

#[test]
fn a_cut_is_followed_through_the_unpacking_of_a_product() {
    let run = |more| {
        run_of(&[
            "%1 = hal.interface.binding.subspan binding(0) : memref<64x64xf32>",
            "%2 = linalg.mmt4d {distribution = [4, 1, 0, 0, 0, 0]} ins(%a, %b : T, T) outs(%c : T)",
            "%3 = linalg.unpack %2 outer_dims_perm = [0, 1] inner_dims_pos = [0, 1] inner_tiles = [8, 8] into %d",
            "iree_codegen.store_to_buffer %3, %1 : T into memref<64x64xf32>",
            more,
        ])
    };
    assert_eq!((run("return"), run("memref.store %x, %1[%i, %j]")), (Some(2), None));
}
