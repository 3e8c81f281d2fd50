//! The proxy.

fn main() -> std::process::ExitCode {
    oblique::proxy()
}
