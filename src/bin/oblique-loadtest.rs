//! The load tester.

fn main() -> std::process::ExitCode {
    oblique::load_tester()
}
