// The part of NVIDIA's driver API that Dunlin calls. It is loaded at run time, so the program starts without
// it.
#pragma once

#include "backend/gpu/launch.h"
#include "base/error.h"

typedef int CudaResult;
typedef struct CudaOpaque *CudaHandle; // a context, stream, module, function or graph

enum {
    CUDA_SUCCESS = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_CORE_COUNT = 16, // attributes of a device
    CUDA_MAJOR = 75,
    CUDA_MINOR = 76,
    CUDA_HAS_POOLS = 115,
    CUDA_MAX_LAUNCH_MEMORY = 8, // an attribute of a function
    CUDA_MAY_OVERLAP = 6,       // an attribute of a launch: it may start before the last one ends
    CUDA_STREAM_INDEPENDENT = 1,
    CUDA_CAPTURE_THIS_THREAD = 1,
};

typedef struct CudaLaunchAttribute {
    int id;
    _Alignas(8) int value[16];
} CudaLaunchAttribute;

typedef struct CudaLaunch {
    unsigned grid[3];
    unsigned threads[3];
    unsigned shared_bytes;
    CudaHandle stream;
    CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunch;

// Our name, the library's, and the parameters.
// clang-format off
#define CUDA_FUNCTIONS(X)                                                                                   \
    X(start,            cuInit,                        unsigned)                                            \
    X(get_version,      cuDriverGetVersion,            int *)                                               \
    X(describe_error,   cuGetErrorString,              CudaResult, const char **)                           \
    X(get_device,       cuDeviceGet,                   int *, int)                                          \
    X(get_name,         cuDeviceGetName,               char *, int, int)                                    \
    X(get_attribute,    cuDeviceGetAttribute,          int *, int, int)                                     \
    X(get_total_memory, cuDeviceTotalMem_v2,           size_t *, int)                                       \
    X(get_memory,       cuMemGetInfo_v2,               size_t *, size_t *)                                  \
    X(retain_context,   cuDevicePrimaryCtxRetain,      CudaHandle *, int)                                   \
    X(release_context,  cuDevicePrimaryCtxRelease_v2,  int)                                                 \
    X(use_context,      cuCtxSetCurrent,               CudaHandle)                                          \
    X(create_stream,    cuStreamCreate,                CudaHandle *, unsigned)                              \
    X(destroy_stream,   cuStreamDestroy_v2,            CudaHandle)                                          \
    X(wait,             cuStreamSynchronize,           CudaHandle)                                          \
    X(load_module,      cuModuleLoadData,              CudaHandle *, const void *)                          \
    X(unload_module,    cuModuleUnload,                CudaHandle)                                          \
    X(get_function,     cuModuleGetFunction,           CudaHandle *, CudaHandle, const char *)              \
    X(tune_function,    cuFuncSetAttribute,            CudaHandle, int, int)                                \
    X(allocate,         cuMemAlloc_v2,                 DeviceAddress *, size_t)                             \
    X(release,          cuMemFree_v2,                  DeviceAddress)                                       \
    X(allocate_pooled,  cuMemAllocAsync,               DeviceAddress *, size_t, CudaHandle)                 \
    X(release_pooled,   cuMemFreeAsync,                DeviceAddress, CudaHandle)                           \
    X(allocate_host,    cuMemAllocHost_v2,             void **, size_t)                                     \
    X(release_host,     cuMemFreeHost,                 void *)                                              \
    X(fill,             cuMemsetD8Async,               DeviceAddress, unsigned char, size_t, CudaHandle)    \
    X(upload,           cuMemcpyHtoDAsync_v2,          DeviceAddress, const void *, size_t, CudaHandle)     \
    X(download,         cuMemcpyDtoHAsync_v2,          void *, DeviceAddress, size_t, CudaHandle)           \
    X(launch,           cuLaunchKernelEx,              const CudaLaunch *, CudaHandle, void **, void **)    \
    X(begin_capture,    cuStreamBeginCapture_v2,       CudaHandle, int)                                     \
    X(end_capture,      cuStreamEndCapture,            CudaHandle, CudaHandle *)                            \
    X(instantiate,      cuGraphInstantiateWithFlags,   CudaHandle *, CudaHandle, unsigned long long)        \
    X(destroy_graph,    cuGraphDestroy,                CudaHandle)                                          \
    X(replay,           cuGraphLaunch,                 CudaHandle, CudaHandle)                              \
    X(forget,           cuGraphExecDestroy,            CudaHandle)
// clang-format on

#define CUDA_MEMBER(name, symbol, ...) CudaResult (*(name))(__VA_ARGS__);
typedef struct CudaApi {
    CUDA_FUNCTIONS(CUDA_MEMBER)
} CudaApi;

// Loads and starts the driver, for the rest of the process. ERROR_NOT_FOUND means that none is installed.
bool cuda_api_load(CudaApi *api, Error *error);

// Whether a call succeeded. If not, the error reads "CUDA could not <action>: <the driver's reason>".
bool cuda_check(const CudaApi *api, CudaResult result, const char *action, Error *error);
