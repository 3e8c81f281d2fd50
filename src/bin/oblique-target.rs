//! The target.

fn main() -> std::process::ExitCode {
    oblique::target()
}
