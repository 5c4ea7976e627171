/// AWS's SDK otherwise names each session of a role by the time, and MSK refuses a connection whose
/// principal changes.
const AWS_SESSION_NAME: &str = "AWS_ROLE_SESSION_NAME";

fn main() -> std::process::ExitCode {
    let session_name = std::env::var_os(AWS_SESSION_NAME).unwrap_or_default();
    if cfg!(feature = "msk-iam") && session_name.is_empty() {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var(AWS_SESSION_NAME, "strandline") };
    }
    strandline::main()
}
