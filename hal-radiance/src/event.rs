//! Events. They order commands within a queue, and a ring already runs in order, so they are empty.

use iree_sys::*;

use crate::object::{class, destroy};

pub struct Event;

class!(Event, iree_hal_event_t);

static VTABLE: iree_hal_event_vtable_t =
    iree_hal_event_vtable_t { destroy: Some(destroy::<Event>) };
