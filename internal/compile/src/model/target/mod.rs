//! Target files: named lists of flags for `iree-compile`.

pub mod tuned;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};

use super::source::Source;
use super::{Error, Result, cannot};

const BUILT_IN_NAME: &str = "radiance";
/// The text of the built-in target.
pub const BUILT_IN: &str = include_str!("../../../targets/radiance.yaml");
const VERSION: &str = "1";
const MAX_FILE_SIZE: u64 = 1 << 20;
const KEYS: [&str; 7] =
    ["version", "default_hw", "generic", "plugin_flags", "targets", "quantized", "models"];

/// A key with nothing after it is an empty list.
type Flags = Option<Vec<String>>;

/// A target that has been read and checked.
pub struct Target {
    pub(super) name: String,
    /// As it is written.
    pub text: String,
    /// How messages refer to it.
    origin: String,
    contents: Contents,
}

#[derive(Default)]
struct Contents {
    /// All that the file has, known or not.
    keys: Vec<String>,
    default_hw: Option<String>,
    generic: Flags,
    plugin_flags: Flags,
    targets: Option<BTreeMap<String, Flags>>,
    /// By the whole key: `quantized` or `quantized_TYPE`.
    quantized: BTreeMap<String, Flags>,
    models: Option<BTreeMap<String, Flags>>,
}

impl Target {
    /// `choice` is a file if it looks like one, and otherwise `models/NAME.yaml` or the built-in.
    pub fn load(choice: Option<&Path>) -> Result<Self> {
        let choice = choice.unwrap_or(Path::new(BUILT_IN_NAME));
        let is_yaml = choice.extension().is_some_and(|end| end == "yaml" || end == "yml");
        if is_yaml || choice.components().count() > 1 {
            return Self::read(choice);
        }
        let file = Path::new("models").join(format!("{}.yaml", choice.display()));
        if file.exists() {
            Self::read(&file)
        } else if choice == BUILT_IN_NAME {
            Self::built_in()
        } else {
            Err(Error::Request(format!(
                "unknown target {choice:?}: there is no {file:?}, and only {BUILT_IN_NAME} is built in"
            )))
        }
    }

    /// The target `radiance`, whatever the current folder has.
    pub fn built_in() -> Result<Self> {
        Self::parse(BUILT_IN_NAME.into(), format!("the target {BUILT_IN_NAME}"), BUILT_IN)
    }

    /// Whether `targets` has that key.
    pub fn has_profile(&self, hw: &str) -> bool {
        self.contents.targets.as_ref().is_some_and(|profiles| profiles.contains_key(hw))
    }

    fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .map_err(cannot("read", path))?;
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(Error::Request(format!("{path:?} is over a target file's limit of 1 MiB")));
        }
        // This follows a byte-order mark, to UTF-16 too. Bad bytes do no harm in a comment.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self::parse(name, format!("{path:?}"), &text)
    }

    fn parse(name: String, origin: String, text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: Option<String>,
        }
        let refuse = |cause: String| Error::Request(format!("{origin}: {cause}"));
        // A later version's other keys may not parse, so this one is read alone first.
        let header = from_yaml::<Header>(text).ok().and_then(|header| header.version);
        if let Some(version) = header.filter(|version| version != VERSION) {
            return Err(refuse(format!("it has version {version}, and this npu reads {VERSION}")));
        }
        let contents = from_yaml::<Contents>(text)
            .map_err(|cause| refuse(format!("{cause} (see docs/models.md for the format)")))?;
        if contents.keys.is_empty() {
            return Err(refuse("it is empty".into()));
        }
        if let Some((key, meant)) = contents.mistyped_key() {
            return Err(refuse(format!("unknown key {key:?}; did you mean {meant:?}?")));
        }
        Ok(Self { name, text: text.to_owned(), origin, contents })
    }

    /// Merlin allows other keys, such as one that holds YAML anchors, so they are not errors.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let warn = |key| format!("{}: ignoring the unknown key {key:?}", self.origin);
        self.contents.unknown_keys().map(warn)
    }

    pub(super) fn has_plugins(&self) -> bool {
        self.contents.plugin_flags.as_ref().is_some_and(|flags| !flags.is_empty())
    }

    /// The profile in effect. With no `targets` in the file, any will do and only affects names.
    pub fn profile(&self, choice: Option<&str>) -> Result<Option<String>> {
        let choice = choice.or(self.contents.default_hw.as_deref());
        let problem = match (&self.contents.targets, choice) {
            (_, Some(hw)) if hw.contains('/') => format!("the profile {hw:?} cannot name a file"),
            (Some(known), Some(hw)) if !known.contains_key(hw) => {
                format!("unknown profile {hw:?}; choose from {}", list(known))
            }
            (Some(known), None) => format!("it has no default_hw; give --hw, from {}", list(known)),
            _ => return Ok(choice.map(str::to_owned)),
        };
        Err(Error::Request(format!("{}: {problem}", self.origin)))
    }

    /// The flags in Merlin's order, with repeats kept.
    pub(super) fn flags(&self, hw: Option<&str>, source: &Source) -> Result<Vec<String>> {
        let Contents { generic, plugin_flags, targets, quantized, models, .. } = &self.contents;
        let lists = [
            Some(generic),
            Some(plugin_flags),
            hw.and_then(|hw| targets.as_ref()?.get(hw)),
            source.quantization.as_ref().and_then(|kind| {
                quantized.get(&format!("quantized_{kind}")).or(quantized.get("quantized"))
            }),
            models.as_ref().and_then(|models| models.get(&source.name)),
        ];
        let flags: Vec<_> = lists.into_iter().flatten().flatten().flatten().cloned().collect();
        match flags.iter().find(|flag| flag.contains(['\0', char::REPLACEMENT_CHARACTER])) {
            Some(flag) => Err(Error::Request(format!(
                "{}: the flag {flag:?} is not text; save the file as UTF-8",
                self.origin
            ))),
            None => Ok(flags),
        }
    }
}

fn list(profiles: &BTreeMap<String, Flags>) -> String {
    profiles.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn from_yaml<T: DeserializeOwned>(text: &str) -> std::result::Result<T, String> {
    serde_saphyr::from_str(text).map_err(|error| {
        error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
    })
}

impl Contents {
    fn unknown_keys(&self) -> impl Iterator<Item = &String> {
        self.keys
            .iter()
            .filter(|key| !KEYS.contains(&&***key) && !self.quantized.contains_key(*key))
    }

    /// An unknown key that is close to a known one which the file lacks.
    fn mistyped_key(&self) -> Option<(&String, String)> {
        self.unknown_keys().find_map(|key| {
            let typed = key.rsplit_once(['_', '-']).map(|(_, kind)| format!("quantized_{kind}"));
            let meant = KEYS.map(String::from).into_iter().chain(typed).find(|known| {
                strsim::osa_distance(&key.to_lowercase(), known) <= 2 && !self.keys.contains(known)
            });
            Some((key, meant?))
        })
    }
}

// Written out because `quantized_TYPE` is a family of keys, and `flatten` loses line numbers.
impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Contents {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("keys such as generic and targets")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "version" => drop(map.next_value::<Option<String>>()?),
                "default_hw" => self.default_hw = map.next_value()?,
                "generic" => self.generic = map.next_value()?,
                "plugin_flags" => self.plugin_flags = map.next_value()?,
                "targets" => self.targets = map.next_value()?,
                "models" => self.models = map.next_value()?,
                _ if key == "quantized" || key.starts_with("quantized_") => {
                    self.quantized.insert(key.clone(), map.next_value()?);
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
            self.keys.push(key);
        }
        Ok(self)
    }
}
