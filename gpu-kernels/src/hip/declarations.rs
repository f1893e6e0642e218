// All that rackqual uses of HIP. No call takes a structure whose layout has changed between releases.
// scripts/hip-declarations holds these to the bindings of every release from 6.2 on.

constants! {
    hipDeviceAttribute_t_hipDeviceAttributeMultiprocessorCount = 63;
    hipDeviceAttribute_t_hipDeviceAttributeWallClockRate = 10_017;
    hipDeviceMallocFinegrained = 1;
    hipHostRegisterMapped = 2;
    hipIpcMemLazyEnablePeerAccess = 1;
    hipMemcpyKind_hipMemcpyDefault = 4;
    hipStreamNonBlocking = 1;
}

functions! {
    hipRuntimeGetVersion(*mut c_int) -> u32;
    hipGetErrorString(u32) -> *const c_char;
    hipGetDeviceCount(*mut c_int) -> u32;
    hipSetDevice(c_int) -> u32;
    hipDeviceGetAttribute(*mut c_int, u32, c_int) -> u32;
    hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> u32;
    hipDeviceTotalMem(*mut usize, c_int) -> u32;
    hipDeviceSynchronize() -> u32;
    hipDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> u32;
    hipDeviceEnablePeerAccess(c_int, u32) -> u32;
    hipMemGetInfo(*mut usize, *mut usize) -> u32;
    hipMalloc(*mut *mut c_void, usize) -> u32;
    hipExtMallocWithFlags(*mut *mut c_void, usize, u32) -> u32;
    hipFree(*mut c_void) -> u32;
    hipHostRegister(*mut c_void, usize, u32) -> u32;
    hipHostGetDevicePointer(*mut *mut c_void, *mut c_void, u32) -> u32;
    hipHostUnregister(*mut c_void) -> u32;
    hipMemsetD8Async(*mut c_void, u8, usize, hipStream_t) -> u32;
    hipMemcpyAsync(*mut c_void, *const c_void, usize, u32, hipStream_t) -> u32;
    // Its source became const in 7.0.
    hipMemcpyHtoDAsync(*mut c_void, Source, usize, hipStream_t) -> u32;
    hipMemcpyDtoH(*mut c_void, *mut c_void, usize) -> u32;
    hipIpcGetMemHandle(*mut hipIpcMemHandle_t, *mut c_void) -> u32;
    hipIpcOpenMemHandle(*mut *mut c_void, hipIpcMemHandle_t, u32) -> u32;
    hipIpcCloseMemHandle(*mut c_void) -> u32;
    hipStreamCreateWithFlags(*mut hipStream_t, u32) -> u32;
    hipStreamSynchronize(hipStream_t) -> u32;
    hipStreamQuery(hipStream_t) -> u32;
    hipStreamWaitEvent(hipStream_t, hipEvent_t, u32) -> u32;
    hipStreamDestroy(hipStream_t) -> u32;
    hipEventCreateWithFlags(*mut hipEvent_t, u32) -> u32;
    hipEventRecord(hipEvent_t, hipStream_t) -> u32;
    hipEventQuery(hipEvent_t) -> u32;
    hipEventSynchronize(hipEvent_t) -> u32;
    hipEventElapsedTime(*mut f32, hipEvent_t, hipEvent_t) -> u32;
    hipEventDestroy(hipEvent_t) -> u32;
    hipModuleLoadData(*mut hipModule_t, *const c_void) -> u32;
    hipModuleGetFunction(*mut hipFunction_t, hipModule_t, *const c_char) -> u32;
    hipModuleUnload(hipModule_t) -> u32;
    hipModuleLaunchKernel(
        hipFunction_t, u32, u32, u32, u32, u32, u32, u32, hipStream_t, *mut *mut c_void, *mut *mut c_void
    ) -> u32;
}
