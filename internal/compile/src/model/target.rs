//! Target files: named lists of flags for `iree-compile`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::error::{Error, Result, cannot};

const BUILT_IN: &str = include_str!("../../targets/radiance.yaml");
const VERSION: u32 = 1;
const MAX_FILE_SIZE: u64 = 1 << 20;
const KEYS: [&str; 7] =
    ["version", "default_hw", "generic", "plugin_flags", "targets", "quantized", "models"];

/// A key with nothing after it is an empty list.
type Flags = Option<Vec<String>>;

/// A target that has been read and checked.
pub struct Target {
    /// Its file's name, without the extension.
    pub name: String,
    /// How messages refer to it.
    origin: String,
    contents: Contents,
}

/// Which of a target's lists of flags apply to a model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection<'a> {
    /// From [`Target::profile`].
    pub hw: Option<&'a str>,
    /// Such as "int8".
    pub quantization: Option<&'a str>,
    /// The model's key in `models`.
    pub model: Option<&'a str>,
}

#[derive(Default, Serialize)]
struct Contents {
    /// All that the file has, known or not.
    #[serde(skip)]
    keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_hw: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generic: Flags,
    #[serde(skip_serializing_if = "Option::is_none")]
    plugin_flags: Flags,
    #[serde(skip_serializing_if = "Option::is_none")]
    targets: Option<BTreeMap<String, Flags>>,
    /// By the whole key: `quantized` or `quantized_TYPE`.
    #[serde(flatten)]
    quantized: BTreeMap<String, Flags>,
    #[serde(skip_serializing_if = "Option::is_none")]
    models: Option<BTreeMap<String, Flags>>,
}

impl Target {
    /// The name of the built-in target.
    pub const BUILT_IN: &str = "radiance";

    /// The target for the device.
    pub fn built_in() -> Result<Self> {
        Self::parse(Self::BUILT_IN.into(), format!("the target {}", Self::BUILT_IN), BUILT_IN)
    }

    /// Reads a target file.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
            .map_err(cannot("read", path))?;
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(Error::Target(format!("{path:?} is over a target file's limit of 1 MiB")));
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
        let refuse = |cause: String| Error::Target(format!("{origin}: {cause}"));
        // A later version's other keys may not parse, so this one is read alone first.
        let header = from_yaml::<Header>(text).ok().and_then(|header| header.version);
        if let Some(version) = header.filter(|version| *version != VERSION.to_string()) {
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
        Ok(Self { name, origin, contents })
    }

    /// Merlin allows other keys, such as one that holds YAML anchors, so they are not errors.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warn = |key| format!("{}: ignoring the unknown key {key:?}", self.origin);
        self.contents.unknown_keys().map(warn)
    }

    /// Whether it needs a compiler that was built with plugins.
    pub fn has_plugins(&self) -> bool {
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
        Err(Error::Target(format!("{}: {problem}", self.origin)))
    }

    /// Likewise, but by default the profile for a device of that geometry, if it has one.
    pub fn profile_for(
        &self,
        choice: Option<&str>,
        clusters: u32,
        cores: u32,
    ) -> Result<Option<String>> {
        let own = format!("{clusters}x{cores}");
        let has_own = self.contents.targets.as_ref().is_some_and(|all| all.contains_key(&own));
        self.profile(choice.or(has_own.then_some(&own)))
    }

    /// Whether `generic` or any profile has that flag.
    pub(super) fn has_flag(&self, flag: &OsStr) -> bool {
        let profiles = self.contents.targets.iter().flat_map(BTreeMap::values);
        let mut flags = profiles.chain([&self.contents.generic]).flatten().flatten();
        flags.any(|own| flag == own.as_str())
    }

    /// The flags of one model, to be changed.
    pub fn model_flags(&mut self, model: &str) -> &mut Vec<String> {
        let models = self.contents.models.get_or_insert_default();
        models.entry(model.to_owned()).or_default().get_or_insert_default()
    }

    /// The text of a file with the same flags, but with no comments and no unknown keys.
    pub fn to_yaml(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            contents: &'a Contents,
        }
        serde_saphyr::to_string(&Versioned { version: VERSION, contents: &self.contents })
            .map_err(|error| Error::Target(format!("{}: {error}", self.origin)))
    }

    /// The flags in Merlin's order, with repeats kept.
    pub fn flags(&self, Selection { hw, quantization, model }: Selection) -> Result<Vec<String>> {
        let Contents { generic, plugin_flags, targets, quantized, models, .. } = &self.contents;
        let lists = [
            Some(generic),
            Some(plugin_flags),
            hw.and_then(|hw| targets.as_ref()?.get(hw)),
            quantization.and_then(|kind| {
                quantized.get(&format!("quantized_{kind}")).or(quantized.get("quantized"))
            }),
            model.and_then(|model| models.as_ref()?.get(model)),
        ];
        let flags: Vec<_> = lists.into_iter().flatten().flatten().flatten().cloned().collect();
        match flags.iter().find(|flag| flag.contains(['\0', char::REPLACEMENT_CHARACTER])) {
            Some(flag) => Err(Error::Target(format!(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_being_written_and_read() {
        let long = format!("--x={} ", "a  b ".repeat(60));
        let awkward = [
            "",
            "1",
            "1e3",
            "null",
            "~",
            "no",
            "<<",
            "a: b",
            "#c",
            "é\u{85}\"\\\n\t ",
            " a\n",
            &long,
        ];
        let mut target = Target::built_in().unwrap();
        target.contents.quantized.insert("quantized_fp8".into(), None);
        for text in awkward {
            target.model_flags(text).extend(awkward.map(String::from));
        }
        let yaml = target.to_yaml().unwrap();
        let again = Target::parse("t".into(), "t".into(), &yaml).expect(&yaml).contents;
        let lists = |contents: Contents| {
            let Contents { default_hw, generic, targets, quantized, models, .. } = contents;
            (default_hw, generic, targets, quantized, models)
        };
        assert_eq!(lists(again), lists(target.contents), "{yaml}");
    }
}
