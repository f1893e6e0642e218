//! Products by the site's cuBLASLt, which reaches tensor instructions that our own kernels do not.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::{ptr, thread};

use libloading::Library;
use rackqual_shared::wire::{Failure, FailureKind};

use crate::Result;
use crate::driver::{Arguments, Context, Doing, Grid, Kernel, Stream};
use crate::launch::answers::{Precision, Product};
use crate::launch::memory::{DeviceMemory, Region};

type Handle = *mut c_void;
type Matmul = unsafe extern "C" fn(
    Handle,
    Handle,
    *const f32,
    u64,
    Handle,
    u64,
    Handle,
    *const f32,
    u64,
    Handle,
    u64,
    Handle,
    *const c_void,
    u64,
    usize,
    *mut c_void,
) -> c_int;
/// Takes the library's handle, the operation, four layouts and the preferences, and gives some choices and their count.
type Choose = unsafe extern "C" fn(
    Handle,
    Handle,
    Handle,
    Handle,
    Handle,
    Handle,
    Handle,
    c_int,
    *mut Choice,
    *mut c_int,
) -> c_int;
/// The room of a `cublasLtMatmulHeuristicResult_t`.
type Choice = [u64; 12];
type Destroy = unsafe extern "C" fn(Handle) -> c_int;

const TRANSPOSE_A: c_int = 3;
const FAST_ACCUMULATION: c_int = 25;
const TRANSPOSED: c_int = 1;
const REAL_FP32: c_int = 0;
const REAL_BF16: c_int = 14;
const REAL_E4M3: c_int = 28;
const COMPUTE_FP32: c_int = 68;
const WORKSPACE_BYTES: usize = 32 << 20;
const CHECK_THREADS: u32 = 512;
const ACTION: &str = "running cuBLASLt's load";

struct Api {
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    create_operation: unsafe extern "C" fn(*mut Handle, c_int, c_int) -> c_int,
    create_layout: unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> c_int,
    create_preferences: unsafe extern "C" fn(*mut Handle) -> c_int,
    set: unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> c_int,
    choose: Choose,
    matmul: Matmul,
    destroy: Destroy,
    destroy_operation: Destroy,
    destroy_layout: Destroy,
    destroy_preferences: Destroy,
    _library: Library,
}

fn open(name: &str) -> Option<Api> {
    // SAFETY: each symbol has had this type since CUDA 11.
    unsafe {
        let library = Library::new(name).ok()?;
        Some(Api {
            create: *library.get(b"cublasLtCreate").ok()?,
            create_operation: *library.get(b"cublasLtMatmulDescCreate").ok()?,
            create_layout: *library.get(b"cublasLtMatrixLayoutCreate").ok()?,
            create_preferences: *library.get(b"cublasLtMatmulPreferenceCreate").ok()?,
            set: *library.get(b"cublasLtMatmulDescSetAttribute").ok()?,
            choose: *library.get(b"cublasLtMatmulAlgoGetHeuristic").ok()?,
            matmul: *library.get(b"cublasLtMatmul").ok()?,
            destroy: *library.get(b"cublasLtDestroy").ok()?,
            destroy_operation: *library.get(b"cublasLtMatmulDescDestroy").ok()?,
            destroy_layout: *library.get(b"cublasLtMatrixLayoutDestroy").ok()?,
            destroy_preferences: *library.get(b"cublasLtMatmulPreferenceDestroy").ok()?,
            _library: library,
        })
    }
}

/// The newest first. One may be too new for the driver.
static VERSIONS: [LazyLock<Option<Api>>; 3] = [
    LazyLock::new(|| open("libcublasLt.so.13")),
    LazyLock::new(|| open("libcublasLt.so.12")),
    LazyLock::new(|| open("libcublasLt.so.11")),
];

/// Reads the library from disk and starts it while other loads run. A GPU that waited for that would
/// cool, and then need longer to settle.
pub struct Preload(Option<thread::JoinHandle<bool>>);

impl Preload {
    /// If no thread can be had, the library starts when it is first used.
    pub fn start(context: &Context) -> Self {
        let context = context.clone();
        let start = move || {
            context.bind().is_ok() && VERSIONS.iter().filter_map(|api| api.as_ref()).any(warm_up)
        };
        Self(thread::Builder::new().spawn(start).ok())
    }
}

/// The library crashes if the process exits while it is starting.
impl Drop for Preload {
    fn drop(&mut self) {
        let _is_warm = self.0.take().map(thread::JoinHandle::join);
    }
}

/// The library's first choice of a kernel is slow, and needs no work of the GPU.
fn warm_up(api: &Api) -> bool {
    let Some(handles) = describe(api, Precision::Bf16) else { return false };
    let [library, operation, operands, sums] = handles.each_ref().map(|it| it.0);
    let (choice, count) = (&mut Choice::default(), &mut 0);
    // SAFETY: the handles are live, and there is room for the one choice that is asked for.
    unsafe {
        let preferences = Owned::new(|it| (api.create_preferences)(it), api.destroy_preferences);
        preferences.is_some_and(|it| {
            (api.choose)(library, operation, operands, operands, sums, sums, it.0, 1, choice, count)
                == 0
        })
    }
}

/// Something of the library's, with the function that frees it.
struct Owned(Handle, Destroy);

impl Owned {
    fn new(create: impl FnOnce(*mut Handle) -> c_int, destroy: Destroy) -> Option<Self> {
        let mut handle = ptr::null_mut();
        (create(&raw mut handle) == 0).then(|| Self(handle, destroy))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the library is never unloaded.
        unsafe { (self.1)(self.0) };
    }
}

/// One product of two square matrices, ready to be made again and again.
pub struct Multiplier {
    pub precision: Precision,
    api: &'static Api,
    /// Both matrices, their product, the answers and the library's workspace. They are dropped first,
    /// which waits for the GPU.
    memory: [DeviceMemory; 5],
    /// The library's own, the operation, and the layouts of the operands and of the product.
    handles: [Owned; 4],
}

fn describe(api: &Api, precision: Precision) -> Option<[Owned; 4]> {
    let (side, is_fp8) = (Product::SIDE as u64, precision == Precision::Fp8);
    // SAFETY: each call is given a place for its handle, and each attribute has the size that it is told.
    unsafe {
        let library = Owned::new(|it| (api.create)(it), api.destroy)?;
        let create = |it| (api.create_operation)(it, COMPUTE_FP32, REAL_FP32);
        let operation = Owned::new(create, api.destroy_operation)?;
        let layout = |kind| {
            let create = |it| (api.create_layout)(it, kind, side, side, side.cast_signed());
            Owned::new(create, api.destroy_layout)
        };
        let set = |which, value: &[u8]| {
            (api.set)(operation.0, which, value.as_ptr().cast(), value.len()) == 0
        };
        let is_set = set(TRANSPOSE_A, &TRANSPOSED.to_ne_bytes())
            && (!is_fp8 || set(FAST_ACCUMULATION, &[1]));
        let operands = layout(if is_fp8 { REAL_E4M3 } else { REAL_BF16 })?;
        is_set.then_some([library, operation, operands, layout(REAL_FP32)?])
    }
}

impl Multiplier {
    /// `None` unless a cuBLASLt is installed that can make this product here. Another library's trouble,
    /// or a want of room, says nothing against the GPU.
    pub fn new(
        context: &Context,
        precision: Precision,
        key: u64,
        stream: &Stream,
    ) -> Result<Option<Self>> {
        for api in VERSIONS.iter().filter_map(|api| api.as_ref()) {
            match Self::with(api, context, precision, key, stream) {
                Ok(None) => stream.synchronize().doing(ACTION)?,
                Err(failure) if failure.kind == FailureKind::OutOfMemory => break,
                outcome => return outcome,
            }
        }
        Ok(None)
    }

    fn with(
        api: &'static Api,
        context: &Context,
        precision: Precision,
        key: u64,
        stream: &Stream,
    ) -> Result<Option<Self>> {
        let Some(handles) = describe(api, precision) else { return Ok(None) };
        let (Product { rows, answers }, cells) =
            (Product::new(key, precision), Product::SIDE * Product::SIDE);
        let operand_bytes = cells * precision.bytes();
        let [a, b, product, table, workspace] =
            [operand_bytes, operand_bytes, cells * 4, answers.len() * 4, WORKSPACE_BYTES]
                .map(|bytes| DeviceMemory::new(context, bytes as u64));
        let memory = [a?, b?, product?, table?, workspace?];
        for (matrix, rows) in memory.iter().map(DeviceMemory::region).zip(&rows) {
            matrix.write(rows, stream)?;
            let starts = std::iter::successors(Some(rows.len() as u64), |start| Some(start * 2));
            for start in starts.take_while(|&start| start < matrix.bytes()) {
                let bytes = start.min(matrix.bytes() - start);
                matrix.part(start, bytes)?.copy_from(matrix.part(0, bytes)?, stream)?;
            }
        }
        memory[3].region().write(bytemuck::cast_slice(&answers), stream)?;
        let multiplier = Self { precision, api, memory, handles };
        // The first product loads its kernel, and so is not timed.
        if multiplier.multiply(stream) != 0 {
            return Ok(None);
        }
        multiplier.memory[2].region().fill(0xff, stream).map(|()| Some(multiplier))
    }

    /// Queues every row of A times every row of B, into FP32. Gives the library's status.
    fn multiply(&self, stream: &Stream) -> c_int {
        let [a, b, product, _, workspace] = self.memory.each_ref().map(|it| it.region().address());
        let [library, operation, operands, sums] = self.handles.each_ref().map(|it| it.0);
        let (any_algorithm, stream) = (ptr::null(), stream.raw());
        // SAFETY: the memory was made to fit the layouts.
        unsafe {
            (self.api.matmul)(
                library,
                operation,
                &1.0,
                a,
                operands,
                b,
                operands,
                &0.0,
                product,
                sums,
                product,
                sums,
                any_algorithm,
                workspace,
                WORKSPACE_BYTES,
                stream,
            )
        }
    }

    /// Makes some products, and has `check` count each one's wrong sums in `tally`. Gives their
    /// operations, and the seconds that the products alone took.
    pub fn run(
        &self,
        check: &Kernel,
        tally: Region,
        stream: &Stream,
        meanwhile: impl FnOnce(),
    ) -> Result<(f64, f64)> {
        const BATCH: u32 = 8;
        let [side, rows, columns] = [Product::SIDE, Product::PERIODS[0], Product::PERIODS[1]]
            .map(|count| u32::try_from(count).unwrap_or(0));
        let [product, answers] = [2, 3].map(|index| self.memory[index].region().address());
        let (tally, mut spans) = (tally.address(), Vec::new());
        let mark = || stream.mark().doing(ACTION);
        for _ in 0..BATCH {
            let (start, status) = (mark()?, self.multiply(stream));
            if status != 0 {
                return Err(Failure::software(format_args!("cublasLtMatmul gave status {status}")));
            }
            spans.push((start, mark()?));
            let arguments = Arguments::default()
                .with([product, answers])
                .with([side, rows, columns])
                .with(tally);
            // SAFETY: a block touches one row of the product, the answers and the first tally.
            unsafe { check.launch(stream, Grid::new(side.into(), CHECK_THREADS)?, arguments) }?;
        }
        meanwhile();
        let seconds = spans.iter().map(|(start, end)| start.seconds_until(end).doing(ACTION));
        let seconds = seconds.sum::<Result<f64>>()?;
        Ok((f64::from(BATCH) * 2.0 * f64::from(side).powi(3), seconds))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn the_librarys_start_does_not_outlive_its_owner() {
        let context = Context::cuda(0).unwrap();
        drop(Preload::start(&context));
        assert!(matches!(&context, Context::Cuda(shared) if Arc::strong_count(shared) == 1));
    }
}
