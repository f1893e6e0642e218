/// A fleet's report frees megabytes after each journal, which glibc would fault in again for the next.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rackqual::main()
}
