//! The real NVML, loaded at run time. It only turns C's structures into answers.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, PoisonError};

use nvml_wrapper_sys::bindings::*;

use super::table::{Answer, Function, Refusal, Table};

const FILE: &str = "libnvidia-ml.so.1";
const TEXT_BYTES: u32 = 128;
const MOST_PROCESSES: u32 = 1024;
/// A GPU in a loop of errors must not hold up the reading.
const MOST_XIDS_AT_ONCE: usize = 256;

type Reply<T> = Result<T, Refusal>;
type Entry<F> = Result<F, libloading::Error>;
type OfGpu<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;
type OfPart<T> = unsafe extern "C" fn(nvmlDevice_t, u32, *mut T) -> nvmlReturn_t;
type Pair<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T, *mut T) -> nvmlReturn_t;
type Words = unsafe extern "C" fn(nvmlDevice_t, *mut c_char, u32) -> nvmlReturn_t;

/// One of NVML's opaque pointers.
struct Opaque<T>(*mut T);

// SAFETY: NVML is thread-safe, and only it looks behind the pointer.
unsafe impl<T> Send for Opaque<T> {}

pub struct Library {
    nvml: NvmlLib,
    /// It is newer than the bindings. `nvml` keeps the library loaded.
    unrepairable_memory: Entry<OfGpu<[u32; 4]>>,
    handles: Mutex<HashMap<String, Opaque<nvmlDevice_st>>>,
    /// One for each GPU, so that a GPU which refuses leaves the others watched.
    event_sets: Mutex<HashMap<String, Opaque<nvmlEventSet_st>>>,
}

fn check(code: nvmlReturn_t) -> Reply<()> {
    if code == nvmlReturn_enum_NVML_SUCCESS { Ok(()) } else { Err(Refusal(code)) }
}

fn found<F: Copy>(entry: &Entry<F>) -> Reply<F> {
    entry.as_ref().copied().map_err(|_| Refusal::NO_FUNCTION)
}

/// Lets `call` fill a `T`. A structure with a `version` begins with that number and its own size.
///
/// # Safety
/// All zeros must be a valid `T`, and one with a version must begin with a `u32`.
unsafe fn fill<T>(version: Option<u32>, call: impl FnOnce(*mut T) -> nvmlReturn_t) -> Reply<T> {
    // SAFETY: the caller vouches for both.
    let mut value: T = unsafe { std::mem::zeroed() };
    if let Some((version, size)) = version.zip(u32::try_from(size_of::<T>()).ok()) {
        // SAFETY: as above.
        unsafe { (&raw mut value).cast::<u32>().write(size | version << 24) };
    }
    check(call(&raw mut value)).map(|()| value)
}

fn text_of(bytes: &[c_char]) -> Answer {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(bytes)).unwrap_or_default();
    Answer::Text(text.to_string_lossy().into_owned())
}

fn numbers<T: Into<u64>, const N: usize>(all: [T; N]) -> Answer {
    Answer::Numbers(all.map(Into::into).into())
}

fn value_of(field: &nvmlFieldValue_t) -> Reply<Answer> {
    check(field.nvmlReturn)?;
    #[expect(non_upper_case_globals, reason = "nvml.h's names")]
    // SAFETY: the type says which member was written.
    let number = unsafe {
        match field.valueType {
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => Some(field.value.usVal.into()),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Some(field.value.uiVal.into()),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => Some(field.value.ullVal),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => field.value.siVal.try_into().ok(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => {
                field.value.sllVal.try_into().ok()
            }
            _ => None,
        }
    };
    number.map(Answer::from).ok_or(Refusal::NOT_SUPPORTED)
}

impl Library {
    pub fn load() -> Reply<Self> {
        // SAFETY: loading NVML runs only its own initialisers, and the one type given here is nvml.h's.
        unsafe {
            let library = libloading::Library::new(FILE).map_err(|_| Refusal::NO_LIBRARY)?;
            let unrepairable_memory =
                library.get(b"nvmlDeviceGetUnrepairableMemoryFlag_v1\0").map(|symbol| *symbol);
            let nvml = NvmlLib::from_library(library).map_err(|_| Refusal::NO_LIBRARY)?;
            check(found(&nvml.nvmlInit_v2)?())?;
            Ok(Self {
                nvml,
                unrepairable_memory,
                handles: <_>::default(),
                event_sets: <_>::default(),
            })
        }
    }

    fn look_up(&self, address: &str) -> Reply<nvmlDevice_t> {
        let name = CString::new(address).map_err(|_| Refusal::INVALID_ARGUMENT)?;
        let ask = found(&self.nvml.nvmlDeviceGetHandleByPciBusId_v2)?;
        // SAFETY: the name ends with a zero, and a handle is a pointer.
        unsafe { fill(None, |handle| ask(name.as_ptr(), handle)) }
    }

    fn handle(&self, address: &str) -> Reply<nvmlDevice_t> {
        let mut known = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(address) {
            known.insert(address.into(), Opaque(self.look_up(address)?));
        }
        Ok(known[address].0)
    }

    /// # Safety
    /// As for `fill`.
    unsafe fn get<T>(&self, gpu: &str, entry: &Entry<OfGpu<T>>, version: Option<u32>) -> Reply<T> {
        let (ask, handle) = (found(entry)?, self.handle(gpu)?);
        // SAFETY: the handle is NVML's own, and the pointer is to a live `T`.
        unsafe { fill(version, |value| ask(handle, value)) }
    }

    /// # Safety
    /// As for `fill`.
    unsafe fn of_part<T>(&self, gpu: &str, entry: &Entry<OfPart<T>>, part: u32) -> Reply<T> {
        let (ask, handle) = (found(entry)?, self.handle(gpu)?);
        // SAFETY: the handle is NVML's own, and the pointer is to a live `T`.
        unsafe { fill(None, |value| ask(handle, part, value)) }
    }

    fn pair<T: Copy + Default>(&self, gpu: &str, entry: &Entry<Pair<T>>) -> Reply<[T; 2]> {
        let (ask, handle, [mut first, mut second]) =
            (found(entry)?, self.handle(gpu)?, [T::default(); 2]);
        // SAFETY: the handle is NVML's own, and the pointers are to live values.
        check(unsafe { ask(handle, &raw mut first, &raw mut second) }).map(|()| [first, second])
    }

    fn words(&self, gpu: &str, entry: &Entry<Words>) -> Reply<Answer> {
        let (ask, handle, mut text) = (found(entry)?, self.handle(gpu)?, [0; TEXT_BYTES as usize]);
        // SAFETY: the buffer is as long as stated.
        check(unsafe { ask(handle, text.as_mut_ptr(), TEXT_BYTES) }).map(|()| text_of(&text))
    }

    fn processes(&self, gpu: &str) -> Reply<Answer> {
        let ask = found(&self.nvml.nvmlDeviceGetComputeRunningProcesses_v3)?;
        let (handle, mut count) = (self.handle(gpu)?, MOST_PROCESSES);
        // SAFETY: the structures are plain integers, and there are as many as stated.
        let all = unsafe {
            fill::<[nvmlProcessInfo_t; MOST_PROCESSES as usize]>(None, |all| {
                ask(handle, &raw mut count, all.cast())
            })
        }?;
        Ok(Answer::Numbers(all.iter().take(count as usize).map(|it| it.pid.into()).collect()))
    }

    /// A driver knows only the layouts that are as old as itself.
    fn fabric(&self, gpu: &str) -> Reply<Answer> {
        let answer = |state: u8, status, clique, mask, summary: u8, cluster: [u8; 16]| {
            let small =
                [state.into(), status, clique, mask, summary.into()].map(<u64 as From<u32>>::from);
            Answer::Numbers(
                small.into_iter().chain(bytemuck::cast::<_, [u64; 2]>(cluster)).collect(),
            )
        };
        let (newer, older) =
            (&self.nvml.nvmlDeviceGetGpuFabricInfoV, &self.nvml.nvmlDeviceGetGpuFabricInfo);
        let handle = self.handle(gpu)?;
        // SAFETY: the structures are plain integers, and a version tells NVML which of them it is given.
        unsafe {
            let third = self.get(gpu, newer, Some(3)).map(|it| {
                answer(
                    it.state,
                    it.status,
                    it.cliqueId,
                    it.healthMask,
                    it.healthSummary,
                    it.clusterUuid,
                )
            });
            let second = |_| {
                let ask = found(newer)?;
                let it = fill::<nvmlGpuFabricInfo_v2_t>(Some(2), |it| ask(handle, it.cast()))?;
                Ok(answer(it.state, it.status, it.cliqueId, it.healthMask, 0, it.clusterUuid))
            };
            let first = |_: Refusal| {
                let it = self.get(gpu, older, None)?;
                Ok(answer(it.state, it.status, it.cliqueId, 0, 0, it.clusterUuid))
            };
            third.or_else(second).or_else(first)
        }
    }

    fn xids(&self, gpu: &str) -> Reply<Answer> {
        let mut sets = self.event_sets.lock().unwrap_or_else(PoisonError::into_inner);
        let (create, wait) =
            (found(&self.nvml.nvmlEventSetCreate)?, found(&self.nvml.nvmlEventSetWait_v2)?);
        // SAFETY: the handle and the set are NVML's own, and an event is plain data.
        unsafe {
            if !sets.contains_key(gpu) {
                let (handle, set) = (self.handle(gpu)?, fill(None, |set| create(set))?);
                let register = found(&self.nvml.nvmlDeviceRegisterEvents)?;
                check(register(handle, nvmlEventTypeXidCriticalError.into(), set))?;
                sets.insert(gpu.into(), Opaque(set));
            }
            let events =
                std::iter::from_fn(|| fill(None, |event| wait(sets[gpu].0, event, 0)).ok());
            Ok(Answer::Numbers(events.take(MOST_XIDS_AT_ONCE).map(|it| it.eventData).collect()))
        }
    }

    fn of_system(&self, function: Function) -> Reply<Answer> {
        let nvml = &self.nvml;
        // SAFETY: each pointer is to plain data of the type that the function takes, or of the length given.
        unsafe {
            match function {
                Function::DriverVersion => {
                    let ask = found(&nvml.nvmlSystemGetDriverVersion)?;
                    let text = fill::<[c_char; TEXT_BYTES as usize]>(None, |text| {
                        ask(text.cast(), TEXT_BYTES)
                    })?;
                    Ok(text_of(&text))
                }
                Function::CudaDriverVersion => {
                    let ask = found(&nvml.nvmlSystemGetCudaDriverVersion)?;
                    Ok(numbers([fill(None, |version| ask(version))?.unsigned_abs()]))
                }
                Function::HandleByIndex(index) => {
                    let by_index = found(&nvml.nvmlDeviceGetHandleByIndex_v2)?;
                    let (handle, locate) = (
                        fill(None, |it| by_index(index, it))?,
                        found(&nvml.nvmlDeviceGetPciInfo_v3)?,
                    );
                    Ok(text_of(&fill(None, |place| locate(handle, place))?.busId))
                }
                _ => {
                    let ask = found(&nvml.nvmlDeviceGetCount_v2)?;
                    Ok(numbers([fill(None, |count| ask(count))?]))
                }
            }
        }
    }

    fn reply(&self, gpu: &str, function: Function) -> Reply<Answer> {
        use Function::*;
        let (nvml, sm) = (&self.nvml, nvmlClockType_enum_NVML_CLOCK_SM);
        // SAFETY: every structure here is plain integers, and those given a version begin with one.
        unsafe {
            let plain = |entry| self.get::<u32>(gpu, entry, None).map(|it| numbers([it]));
            let of_part =
                |entry, part| self.of_part::<u32>(gpu, entry, part).map(|it| numbers([it]));
            match function {
                DriverVersion | CudaDriverVersion | Count | HandleByIndex(_) => {
                    self.of_system(function)
                }
                HandleByPciBusId => self.look_up(gpu).map(|_| Answer::Numbers(Vec::new())),
                Name => self.words(gpu, &nvml.nvmlDeviceGetName),
                Uuid => self.words(gpu, &nvml.nvmlDeviceGetUUID),
                Serial => self.words(gpu, &nvml.nvmlDeviceGetSerial),
                VbiosVersion => self.words(gpu, &nvml.nvmlDeviceGetVbiosVersion),
                InforomImageVersion => self.words(gpu, &nvml.nvmlDeviceGetInforomImageVersion),
                BoardPartNumber => self.words(gpu, &nvml.nvmlDeviceGetBoardPartNumber),
                // It writes at most 64 bytes.
                GspFirmwareVersion => {
                    let (ask, handle) =
                        (found(&nvml.nvmlDeviceGetGspFirmwareVersion)?, self.handle(gpu)?);
                    fill::<[c_char; TEXT_BYTES as usize]>(None, |text| ask(handle, text.cast()))
                        .map(|it| text_of(&it))
                }
                GspFirmwareMode => self.pair(gpu, &nvml.nvmlDeviceGetGspFirmwareMode).map(numbers),
                PersistenceMode => plain(&nvml.nvmlDeviceGetPersistenceMode),
                Bar1MemoryInfo => (self.get(gpu, &nvml.nvmlDeviceGetBAR1MemoryInfo, None))
                    .map(|it| it.bar1Total.into()),
                MinorNumber => plain(&nvml.nvmlDeviceGetMinorNumber),
                CudaComputeCapability => (self.pair(gpu, &nvml.nvmlDeviceGetCudaComputeCapability))
                    .map(|both| numbers(both.map(i32::unsigned_abs))),
                // The first version counts the driver's own memory as used.
                MemoryInfo => (self.get(gpu, &nvml.nvmlDeviceGetMemoryInfo_v2, Some(2)))
                    .map(|it| numbers([it.total, it.used])),
                ComputeRunningProcesses => self.processes(gpu),
                ComputeMode => plain(&nvml.nvmlDeviceGetComputeMode),
                MigMode => self.pair(gpu, &nvml.nvmlDeviceGetMigMode).map(numbers),
                VirtualizationMode => plain(&nvml.nvmlDeviceGetVirtualizationMode),
                Temperature => of_part(
                    &nvml.nvmlDeviceGetTemperature,
                    nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU,
                ),
                MarginTemperature => (self.get(gpu, &nvml.nvmlDeviceGetMarginTemperature, Some(1)))
                    .map(|it| i64::from(it.marginTemperature).cast_unsigned().into()),
                PowerUsage => plain(&nvml.nvmlDeviceGetPowerUsage),
                EnforcedPowerLimit => plain(&nvml.nvmlDeviceGetEnforcedPowerLimit),
                PowerManagementDefaultLimit => {
                    plain(&nvml.nvmlDeviceGetPowerManagementDefaultLimit)
                }
                ClockInfo => of_part(&nvml.nvmlDeviceGetClockInfo, sm),
                MaxClockInfo => of_part(&nvml.nvmlDeviceGetMaxClockInfo, sm),
                CurrentClocksThrottleReasons => self
                    .get(gpu, &nvml.nvmlDeviceGetCurrentClocksThrottleReasons, None)
                    .map(Answer::from),
                CurrPcieLinkGeneration => plain(&nvml.nvmlDeviceGetCurrPcieLinkGeneration),
                CurrPcieLinkWidth => plain(&nvml.nvmlDeviceGetCurrPcieLinkWidth),
                MaxPcieLinkGeneration => plain(&nvml.nvmlDeviceGetMaxPcieLinkGeneration),
                MaxPcieLinkWidth => plain(&nvml.nvmlDeviceGetMaxPcieLinkWidth),
                SramEccErrorStatus => {
                    (self.get(gpu, &nvml.nvmlDeviceGetSramEccErrorStatus, Some(1)))
                        .map(|it| numbers([it.bThresholdExceeded]))
                }
                RepairStatus => (self.get(gpu, &nvml.nvmlDeviceGetRepairStatus, Some(1)))
                    .map(|it| numbers([it.bChannelRepairPending, it.bTpcRepairPending])),
                UnrepairableMemoryFlag => {
                    self.get(gpu, &self.unrepairable_memory, None).map(|it| numbers([it[0]]))
                }
                GpuFabricInfo => self.fabric(gpu),
                NvLinkState(link) => of_part(&nvml.nvmlDeviceGetNvLinkState, link),
                NvLinkRemoteDeviceType(link) => {
                    of_part(&nvml.nvmlDeviceGetNvLinkRemoteDeviceType, link)
                }
                NvLinkRemotePciInfo(link) => {
                    (self.of_part(gpu, &nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2, link))
                        .map(|it| text_of(&it.busId))
                }
                FieldValue(id, link) => {
                    self.fields(gpu, &[(id, link)]).pop().ok_or(Refusal::UNKNOWN)
                }
                EventSetWait => self.xids(gpu),
            }
        }
    }
}

impl Table for Library {
    fn call(&self, gpu: &str, function: Function) -> Answer {
        self.reply(gpu, function).unwrap_or_else(Answer::from)
    }

    fn fields(&self, gpu: &str, fields: &[(u32, u32)]) -> Vec<Answer> {
        // SAFETY: the structure is plain integers.
        let blank: nvmlFieldValue_t = unsafe { std::mem::zeroed() };
        let question =
            |&(id, link): &(u32, u32)| nvmlFieldValue_t { fieldId: id, scopeId: link, ..blank };
        let mut values: Vec<nvmlFieldValue_t> = fields.iter().map(question).collect();
        let asked = self.handle(gpu).and_then(|handle| {
            let ask = found(&self.nvml.nvmlDeviceGetFieldValues)?;
            let count = values.len().try_into().map_err(|_| Refusal::INVALID_ARGUMENT)?;
            // SAFETY: there are as many as stated.
            check(unsafe { ask(handle, count, values.as_mut_ptr()) })
        });
        values
            .iter()
            .map(|it| asked.and_then(|()| value_of(it)).unwrap_or_else(Answer::from))
            .collect()
    }
}

/// A library that did not start refuses everything for that reason.
impl Table for Refusal {
    fn call(&self, _: &str, _: Function) -> Answer {
        (*self).into()
    }
}
