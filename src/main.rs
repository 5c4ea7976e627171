#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Under the allocator's own delay, the peaks of a cycle's steps add up.
const KEEP_FREED_MEMORY_MS: std::ffi::c_long = 25;

/// AWS's SDK otherwise names each session of a role by the time, and MSK refuses a connection whose
/// principal changes.
const AWS_SESSION_NAME: &str = "AWS_ROLE_SESSION_NAME";

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEEP_FREED_MEMORY_MS);
    let session_name = std::env::var_os(AWS_SESSION_NAME).unwrap_or_default();
    if cfg!(feature = "msk-iam") && session_name.is_empty() {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var(AWS_SESSION_NAME, "strandline") };
    }
    strandline::main()
}
