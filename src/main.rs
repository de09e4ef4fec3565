/// The C library's allocator would take nearly a fifth of a small request's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// In milliseconds. With the default of a second, a burst of requests would raise the resident
/// memory by a third. With much less, a busy proxy would fault the same pages in again and again.
const PURGE_DELAY: std::ffi::c_long = 100;

/// A thread looks for empty pages after this many slow allocations. With the default of 10,000,
/// the pages of streams that ended together would stay for seconds.
const COLLECT_INTERVAL: std::ffi::c_long = 2000;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY);
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, COLLECT_INTERVAL);
    streamtap::run()
}
