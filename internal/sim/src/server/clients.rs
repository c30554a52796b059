//! The contexts of a server, for those who ask what it is doing.

use std::sync::{Arc, Mutex, Weak};

use uapi::init;
use uapi::rpc::Client;

use crate::{Session, lock};

struct Entry {
    id: u64,
    pid: u64,
    session: Weak<Session>,
}

#[derive(Default)]
pub struct ClientList {
    /// With the last id that was given.
    entries: Mutex<(Vec<Entry>, u64)>,
}

impl ClientList {
    pub fn add(&self, session: &Arc<Session>, pid: u64) {
        let (entries, last_id) = &mut *lock(&self.entries);
        *last_id += 1;
        entries.push(Entry { id: *last_id, pid, session: Arc::downgrade(session) });
    }

    /// After this, nobody else holds the session.
    pub fn remove(&self, session: &Session) {
        lock(&self.entries).0.retain(|entry| !std::ptr::eq(entry.session.as_ptr(), session));
    }

    pub fn others(&self, asker: &Session) -> Vec<Client> {
        let describe = |&Entry { id, pid, ref session }| {
            let session = session.upgrade().filter(|other| !std::ptr::eq(&**other, asker))?;
            Some(init!(Client {
                id,
                pid,
                engine_ns: session.engine_ns(),
                memory: session.memory()
            }))
        };
        lock(&self.entries).0.iter().filter_map(describe).collect()
    }
}
