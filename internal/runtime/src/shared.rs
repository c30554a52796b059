//! Lets the sessions of one model share its module, and so its weights on the device.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::device::Device;
use crate::handle::lock;
use crate::module::Module;

/// A live module keeps its device, whose address therefore names no other.
type Key = (usize, [u8; 32]);

/// The modules that are in use, each by its device and a digest. It keeps none alive.
#[derive(Default)]
pub struct SharedModules(Mutex<BTreeMap<Key, Arc<Mutex<Weak<Module>>>>>);

impl SharedModules {
    /// An empty set, for a `static`.
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// The module that someone has under that digest, or is loading now; or else what `load` gives.
    pub fn get_or_load<E>(
        &self,
        device: &Arc<Device>,
        digest: [u8; 32],
        load: impl FnOnce() -> Result<Module, E>,
    ) -> Result<Arc<Module>, E> {
        let mut modules = lock(&self.0);
        modules.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
        let slot = modules.entry((Arc::as_ptr(device).addr(), digest)).or_default().clone();
        drop(modules);

        let mut known = lock(&slot);
        let module = known.upgrade().map_or_else(|| load().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&module);
        Ok(module)
    }
}
