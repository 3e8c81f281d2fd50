//! The toolbox.

fn main() -> std::process::ExitCode {
    oblique::toolbox()
}
