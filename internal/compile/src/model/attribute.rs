//! IREE ignores its flags for code generation if a target is spelt as a full attribute, as ours
//! must be. So this writes them into the attribute.

const DEVICE_FLAG: &str = "--iree-hal-target-device=";
const PREFIX: &str = "--iree-llvmcpu-";

/// A flag's name, its key in the attribute, and what surrounds its value there.
const SETTINGS: [(&str, &str, [&str; 2]); 6] = [
    ("enable-ukernels", "ukernels", ["\"", "\""]),
    ("loop-interleaving", "loop_interleaving", ["", ""]),
    ("loop-unrolling", "loop_unrolling", ["", ""]),
    ("loop-vectorization", "loop_vectorization", ["", ""]),
    ("slp-vectorization", "slp_vectorization", ["", ""]),
    ("target-vector-width-in-bytes", "native_vector_size", ["", " : i64"]),
];

/// Changes each of `flags` that has the attribute for `format`, as they and the `later` ones say.
pub fn fold_settings(format: &str, flags: &mut [String], later: &[String]) {
    let settings: Vec<_> = flags.iter().chain(later).filter_map(|flag| setting(flag)).collect();
    for flag in flags.iter_mut().filter(|flag| flag.starts_with(DEVICE_FLAG)) {
        for (key, value) in &settings {
            set(flag, format, key, value);
        }
    }
}

/// A value that is not plain is left for the compiler to refuse.
fn setting(flag: &str) -> Option<(&'static str, String)> {
    let flag = flag.strip_prefix(PREFIX)?;
    let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
    let (_, key, [before, after]) = SETTINGS.iter().find(|(known, ..)| *known == name)?;
    let is_plain =
        value.chars().all(|letter| letter.is_ascii_alphanumeric() || ",_".contains(letter));
    is_plain.then(|| (*key, format!("{before}{value}{after}")))
}

fn set(attribute: &mut String, format: &str, key: &str, value: &str) -> Option<()> {
    let named = attribute.find(format)?;
    let start = named + attribute[named..].find('{')? + 1;
    let Some(old) = attribute[start..].find(&format!("{key} =")).map(|at| start + at) else {
        attribute.insert_str(start, &format!("{key} = {value}, "));
        return Some(());
    };
    let mut is_quoted = false;
    let length = attribute[old..].find(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && ",}".contains(letter)
    })?;
    attribute.replace_range(old..old + length, &format!("{key} = {value}"));
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_flag_of_a_name_replaces_or_adds_its_key() {
        let device = |keys: &str| format!("--iree-hal-target-device=<\"ours\", {{{keys}}}>");
        let mut flags = [
            device("native_vector_size = 16 : i64, ukernels = \"mmt4d,pack\""),
            "--iree-llvmcpu-enable-ukernels=all".to_owned(),
        ];
        let later = [
            "loop-unrolling",
            "enable-ukernels=none",
            "target-vector-width-in-bytes=4",
            "slp-vectorization=}",
        ];
        super::fold_settings(
            "ours",
            &mut flags,
            &later.map(|flag| format!("--iree-llvmcpu-{flag}")),
        );
        assert_eq!(
            flags[0],
            device("loop_unrolling = true, native_vector_size = 4 : i64, ukernels = \"none\"")
        );
    }
}
