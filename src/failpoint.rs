//! Named points at which a test can crash or hold the process. Without the `failpoints` feature
//! they are nothing.
//!
//! They are driven by files in `$STRANDLINE_FAILPOINTS`, so that a test can arm one while the
//! process runs and can see when it has been reached.

#[cfg(not(feature = "failpoints"))]
pub(crate) fn pass(_point: &str) {}

#[cfg(feature = "failpoints")]
pub(crate) fn pass(point: &str) {
    let Some(directory) = std::env::var_os("STRANDLINE_FAILPOINTS") else {
        return;
    };
    let file = |suffix| std::path::Path::new(&directory).join(format!("{point}.{suffix}"));
    if std::fs::remove_file(file("kill")).is_ok() {
        std::process::abort();
    }
    if file("pause").exists() && std::fs::write(file("reached"), "").is_ok() {
        while file("pause").exists() && !crate::stop::is_requested() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let _ = std::fs::remove_file(file("reached"));
    }
}
