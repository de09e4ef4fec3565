//! Loads a stream's state into the processor's cache while a system call runs.
//!
//! With many streams, that state has left the cache between two events. Loading each part only
//! when it is needed would wait for one after the other.

const CACHE_LINE: usize = 64;
/// An observer keeps what every event touches within about this many bytes.
const MAX_BYTES: usize = 2048;
const INTO_L1: i32 = 0;

#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of_val(value).min(MAX_BYTES)).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<_, INTO_L1>(start.wrapping_add(offset));
    }
}
