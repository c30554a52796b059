//! Reads the guest kernel's console, whose lines start with their level, such as `<4>`.

const STARTED: &str = "npu-vm: started";
const STATUS: &str = "npu-vm: status ";
/// A test that provokes a warning announces it: texts between `|`, until the next such line.
const EXPECT: &str = "npu-vm: expect";

/// Warnings that any module from outside the kernel's tree earns, or that only say that an
/// emulated processor is slow.
const HARMLESS: &[&str] = &[
    "loading out-of-tree module taints kernel",
    "module verification failed",
    "hrtimer: interrupt took",
    "clocksource:",
    "TSC found unstable",
    "hogged CPU for",
    "hpet: Lost",
    // The rate limit of the one before.
    "hpet_rtc_timer_reinit:",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict<'a> {
    /// The command's, if it ended.
    pub status: Option<u8>,
    /// All at warning level or worse since just before the module was loaded.
    pub warnings: Vec<&'a str>,
}

/// Whether the guest has got as far as loading the module.
pub fn has_booted(console: &str) -> bool {
    console.contains(STARTED)
}

pub fn judge(console: &str) -> Verdict<'_> {
    let (mut verdict, mut expected) = (Verdict::default(), Vec::new());
    for line in console.lines().skip_while(|line| !line.contains(STARTED)).skip(1) {
        let priority =
            line.strip_prefix('<').and_then(|rest| rest.split_once('>')?.0.parse::<u32>().ok());
        if let Some((_, status)) = line.split_once(STATUS) {
            verdict.status = status.trim().parse().ok();
            break;
        } else if let Some((_, texts)) = line.split_once(EXPECT) {
            expected = texts.split('|').map(str::trim).filter(|text| !text.is_empty()).collect();
        } else if priority.is_some_and(|priority| priority % 8 <= 4)
            && !HARMLESS.iter().chain(&expected).any(|text| line.contains(text))
        {
            verdict.warnings.push(line);
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_warnings_during_the_run_count() {
        let console = "<4>[0.1] firmware bug\n<12>[1.0] npu-vm: started\n\
            <4>[1.1] npu: loading out-of-tree module taints kernel.\n<6>[1.2] chatter\n\
            <4>[1.3] WARNING: CPU: 0\n<3>[1.4] npu: reset failed\n\
            <12>[2.0] npu-vm: status 3\r\n<0>[2.1] reboot: Restarting system\n";
        let warnings = vec!["<4>[1.3] WARNING: CPU: 0", "<3>[1.4] npu: reset failed"];
        assert_eq!(judge(console), Verdict { status: Some(3), warnings });
    }

    #[test]
    fn a_warning_passes_only_while_it_is_expected() {
        let console = "<12>[1.0] npu-vm: started\n<12>[1.1] npu-vm: expect stuck | gone\r\n\
            <3>[1.2] npu: stuck\n<3>[1.3] npu: other\n<12>[1.4] npu-vm: expect\r\n<3>[1.5] npu: gone\n";
        assert_eq!(judge(console).warnings, ["<3>[1.3] npu: other", "<3>[1.5] npu: gone"]);
    }

    #[test]
    fn a_panic_leaves_no_status() {
        let verdict = judge("<12>[1.0] npu-vm: started\n<0>[1.5] Kernel panic\n");
        assert_eq!((verdict.status, verdict.warnings.len()), (None, 1));
    }
}
