//! Channels of one rank, whose collectives are copies.

use std::collections::VecDeque;
use std::ptr::null_mut;

use iree_sys::*;

use crate::object::{Class, Ref, class, destroy};
use crate::range::Range;
use crate::status::{Result, Status, answer, status};
use crate::work::Work;

/// For a rank or a count, "ask the provider"; for a colour or a peer, "none".
const UNSET: i32 = -1;

pub struct Channel;

class!(Channel, iree_hal_channel_t);

impl Channel {
    pub fn create(
        params: &iree_hal_channel_params_t,
        provider: Option<Ref<iree_hal_channel_provider_t>>,
    ) -> Result<Ref<iree_hal_channel_t>> {
        let (mut rank, mut count) = (0, 1);
        if let Some(provider) = provider.filter(|_| params.rank == UNSET || params.count == UNSET) {
            // SAFETY: we hold the provider, and the status is ours.
            unsafe {
                Status::check(iree_hal_channel_provider_query_default_rank_and_count(
                    provider.as_ptr(),
                    &mut rank,
                    &mut count,
                ))
            }?;
        }
        let or = |given, default| if given == UNSET { default } else { given };
        match (or(params.rank, rank), or(params.count, count)) {
            (0, 1) => Ok(Self.into_object()),
            (rank, count) => Err(status!(
                IREE_STATUS_UNIMPLEMENTED,
                "a radiance channel has one rank, so it cannot be rank {rank} of {count}"
            )),
        }
    }
}

/// The sends and receives of a command buffer that still lack their other half.
#[derive(Default)]
pub struct Exchange {
    sends: VecDeque<Range>,
    receives: VecDeque<Range>,
}

impl Exchange {
    /// What a collective over `count` elements comes to, if anything.
    pub fn collective(
        &mut self,
        operation: iree_hal_collective_op_t,
        param: u32,
        [send, receive]: [Range; 2],
        count: usize,
    ) -> Result<Option<Work>> {
        // SAFETY: both members of the union are plain integers over the same bytes.
        let operation = unsafe { operation.__bindgen_anon_1 };
        // SAFETY: it only looks at its argument.
        let element = unsafe { iree_hal_collective_element_byte_count(operation.element_type) };
        let size = count.saturating_mul(element);
        let is_us = |rank: i32| match rank {
            0 => Ok(()),
            _ => Err(status!(IREE_STATUS_OUT_OF_RANGE, "a channel of one rank has no rank {rank}")),
        };

        let (source, target) = match operation.kind.into() {
            IREE_HAL_COLLECTIVE_KIND_ALL_GATHER
            | IREE_HAL_COLLECTIVE_KIND_ALL_REDUCE
            | IREE_HAL_COLLECTIVE_KIND_ALL_TO_ALL
            | IREE_HAL_COLLECTIVE_KIND_REDUCE_SCATTER => (send, receive),
            IREE_HAL_COLLECTIVE_KIND_BROADCAST | IREE_HAL_COLLECTIVE_KIND_REDUCE => {
                is_us(param as i32).map(|()| (send, receive))?
            }
            IREE_HAL_COLLECTIVE_KIND_SEND => {
                is_us(param as i32)?;
                self.sends.push_back(send.first(size)?);
                return Ok(self.pair());
            }
            IREE_HAL_COLLECTIVE_KIND_RECV => {
                is_us(param as i32)?;
                self.receives.push_back(receive.first(size)?);
                return Ok(self.pair());
            }
            IREE_HAL_COLLECTIVE_KIND_SEND_RECV => {
                match [param, param >> 16].map(|peer| i32::from(peer as i16)) {
                    [UNSET, UNSET] => return Work::fill(receive.first(size)?, &[0]).map(Some),
                    [to, from] => is_us(to).and(is_us(from)).map(|()| (send, receive))?,
                }
            }
            kind => return Err(status!(IREE_STATUS_INVALID_ARGUMENT, "no collective is {kind}")),
        };
        Ok(Self::transfer(source.first(size)?, target.first(size)?))
    }

    fn pair(&mut self) -> Option<Work> {
        self.receives.front()?;
        Self::transfer(self.sends.pop_front()?, self.receives.pop_front()?)
    }

    fn transfer(source: Range, target: Range) -> Option<Work> {
        (!source.is_same(&target)).then_some(Work::Copy { source, target })
    }

    pub fn check_complete(&self) -> Result {
        match (self.sends.len(), self.receives.len()) {
            (0, 0) => Ok(()),
            (sends, receives) => Err(status!(
                IREE_STATUS_FAILED_PRECONDITION,
                "{sends} sends and {receives} receives have no other half in this command buffer"
            )),
        }
    }
}

unsafe extern "C" fn split(
    _: *mut iree_hal_channel_t,
    color: i32,
    _key: i32,
    _: iree_hal_channel_flags_t,
    out: *mut *mut iree_hal_channel_t,
) -> iree_status_t {
    let part = || Ok(if color == UNSET { null_mut() } else { Channel.into_object().into_raw() });
    // SAFETY: the vtable's contract.
    unsafe { answer(out, part) }
}

unsafe extern "C" fn query_rank_and_count(
    _: *const iree_hal_channel_t,
    rank: *mut i32,
    count: *mut i32,
) {
    // SAFETY: the vtable's contract.
    unsafe { (*rank, *count) = (0, 1) }
}

static VTABLE: iree_hal_channel_vtable_t = iree_hal_channel_vtable_t {
    destroy: Some(destroy::<Channel>),
    split: Some(split),
    query_rank_and_count: Some(query_rank_and_count),
};
