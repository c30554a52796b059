use super::*;

/// A copy of that shape to that offset of a buffer, as IREE prints it.
fn copy(shape: &str, offset: u32, more: &str) -> String {
    let (sizes, kind) =
        (shape.split('x').filter(|it| it.parse::<u32>().is_ok()), format!("tensor<{shape}>"));
    let each = |text: fn(&str) -> &str| writer::list(sizes.clone().map(text));
    let place = format!(
        "offsets = [{}], sizes = [{}], strides = [{}]",
        each(|_| "0"),
        each(|it| it),
        each(|_| "1")
    );
    let [read, written] = ["readonly", "writeonly"]
        .map(|it| format!("!iree_tensor_ext.dispatch.tensor<{it}:{kind}>"));
    format!(
        r#"hal.executable.variant public @v target(<"llvm-cpu", "{}">) {{
  %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
  func.func @f() {{
    %c = arith.constant {offset} : index loc("a\") tensor<9xi4> loc(%b")
    %0 = hal.interface.binding.subspan binding(0) : {read}
    %1 = hal.interface.binding.subspan binding(1) offset(%c) : {written}
    %2 = iree_tensor_ext.dispatch.tensor.load %0, {place} : {read} -> {kind}{more}
    iree_tensor_ext.dispatch.tensor.store %2, %1, {place} : {kind} -> {written}
    return
  }}
}}
"#,
        muon::FORMAT
    )
}

#[test]
fn a_run_is_as_many_workgroups_as_write_whole_lines() {
    for (shape, offset, owning_run) in [
        ("256xf32", 128, Some(1)),
        ("256xi8", 0, Some(4)),
        ("8x30xf32", 0, Some(16)),
        ("256xf32", 32, None),
    ] {
        let size = Traits { owning_run, shared_bytes: 0 }.to_workgroup_size();
        let text = rewrite(&copy(shape, offset, "")).unwrap();
        let found = text::between(&text, "workgroup_size = ", '>');
        assert_eq!(found, Some(&*format!("{size:?}")), "{shape} at {offset}");
    }
}

#[test]
fn a_users_name_stays_in_its_location() {
    let text = rewrite(&copy("4xf32", 0, "")).unwrap();
    assert!(text.contains(r#": index loc("a\") tensor<9xi4> loc(%b")"#), "{text}");
}

#[test]
fn what_it_does_not_know_stays_irees() {
    let again = "\n    iree_tensor_ext.dispatch.tensor.store %2, %1, offsets = [0], sizes = [4], strides = [1] : tensor<4xf32>";
    let sort = "\n    %3 = iree_linalg_ext.sort dimension(0) outs(%2 : tensor<4xf32>)";
    for (text, why) in [
        (copy("4xf32", 0, sort), "iree_linalg_ext.sort"),
        (copy("4xi4", 0, ""), "the type i4"),
        (copy("4xf32", 0, "").replace("strides = [1]", "strides = [-1]"), "backwards"),
        (copy("4xf32", 0, again), "overlap"),
        (copy("4xf32", 0, "").replace(muon::FORMAT, "embedded-elf-x86_64"), "another device"),
    ] {
        let found = format!("{:#}", rewrite(&text).unwrap_err());
        assert!(found.contains(why), "{found}");
    }
}
