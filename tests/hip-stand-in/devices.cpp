// The devices, which are the GPUs in the compute driver's topology, and their memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <set>

#include "runtime.h"

thread_local int current_device;

namespace {
constexpr size_t MEMORY_BYTES = 96 << 20, PAGE = 4096, STUCK_BYTE = 0x41230;

enum class Kind { Device, FineGrained, Pinned, Opened };

struct Allocation {
    size_t bytes;
    Kind kind;
    int device, file;
};

struct IpcHandle {
    int process, file, device;
    char rest[52];
};

std::recursive_mutex lock;
auto &allocations = *new std::map<char *, Allocation>;
auto &peers_enabled = *new std::set<std::pair<int, int>>;

// Each one's bus. Node 0 is the CPU.
const std::vector<unsigned> &buses() {
    static const auto &all = *new std::vector<unsigned>([] {
        std::vector<unsigned> found;
        for (unsigned value;;) {
            std::ifstream file("/sys/class/kfd/kfd/topology/nodes/" + std::to_string(found.size() + 1) + "/properties");
            std::string name;
            while (file >> name >> value && name != "location_id") {
            }
            if (!file) {
                return found;
            }
            found.push_back(value >> 8);
        }
    }());
    return all;
}

bool exists(int device) {
    return device >= 0 && size_t(device) < buses().size();
}

// A page that nothing may touch lies on each side, so a kernel that strays is killed.
char *map_guarded(int file, size_t bytes) {
    auto *room = static_cast<char *>(mmap(nullptr, bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return static_cast<char *>(mmap(room + PAGE, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0));
}

size_t free_bytes() {
    size_t used = 0;
    for (const auto &[start, own] : allocations) {
        used += own.device == current_device && own.kind <= Kind::FineGrained ? own.bytes : 0;
    }
    return MEMORY_BYTES - used;
}

Result allocate(void **start, size_t bytes, Kind kind) {
    const std::lock_guard guard(lock);
    REQUIRE(bytes > 0, INVALID_VALUE)
    if (bytes > free_bytes()) {
        return OUT_OF_MEMORY;
    }
    const int file = memfd_create("vram", MFD_CLOEXEC);
    REQUIRE(ftruncate(file, off_t(bytes)) == 0, OUT_OF_MEMORY)
    char *mapped = map_guarded(file, bytes);
    // Real memory does not come cleared.
    std::memset(mapped, 0xa5, bytes);
    allocations[mapped] = {bytes, kind, current_device, file};
    *start = mapped;
    return SUCCESS;
}

Result release(void *start, Kind least, Kind most) {
    hipDeviceSynchronize();
    const std::lock_guard guard(lock);
    const auto found = allocations.find(static_cast<char *>(start));
    REQUIRE(found != allocations.end() && found->second.kind >= least && found->second.kind <= most, INVALID_VALUE)
    if (found->second.kind != Kind::Pinned) {
        munmap(found->first - PAGE, found->second.bytes + 2 * PAGE);
        close(found->second.file);
    }
    allocations.erase(found);
    return SUCCESS;
}

const Allocation *holder_of(const void *start, size_t bytes) {
    const std::lock_guard guard(lock);
    char *at = static_cast<char *>(const_cast<void *>(start));
    auto found = allocations.upper_bound(at);
    if (found == allocations.begin()) {
        return nullptr;
    }
    --found;
    return at + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

bool is_of(const void *start, Kind kind) {
    return holder_of(start, 1)->kind == kind;
}
} // namespace

bool has_fault(const std::string &kind, int device) {
    const char *set = std::getenv("HIP_STAND_IN_FAULTS");
    const std::string all = set ? set : "";
    return all.contains(kind + "@all") || all.contains(kind + "@" + std::to_string(device));
}

bool can_reach(const void *start, size_t bytes) {
    const std::lock_guard guard(lock);
    const Allocation *own = holder_of(start, bytes);
    return own && (own->kind >= Kind::Pinned || own->device == current_device ||
                   peers_enabled.contains({current_device, own->device}));
}

void apply_stuck_bits(int device) {
    const std::lock_guard guard(lock);
    for (const auto &[start, own] : allocations) {
        if (own.kind == Kind::Device && own.device == device && own.bytes > STUCK_BYTE && has_fault("bit", device)) {
            start[STUCK_BYTE] |= 0x20;
        }
    }
}

EXPORT Result hipRuntimeGetVersion(int *version) {
    *version = 60443484;
    return SUCCESS;
}

EXPORT const char *hipGetErrorString(Result result) {
    return result == OUT_OF_MEMORY ? "out of memory" : result == ECC_NOT_CORRECTABLE ? "uncorrectable ECC error" : "refused";
}

EXPORT Result hipGetDeviceCount(int *count) {
    *count = int(buses().size());
    return SUCCESS;
}

EXPORT Result hipSetDevice(int device) {
    REQUIRE(exists(device), INVALID_DEVICE)
    current_device = device;
    return SUCCESS;
}

EXPORT Result hipDeviceGetAttribute(int *value, unsigned attribute, int device) {
    REQUIRE(exists(device) && (attribute == 63 || attribute == 10017), INVALID_VALUE)
    *value = attribute == 63 ? COMPUTE_UNITS : KILOHERTZ;
    return SUCCESS;
}

EXPORT Result hipDeviceGetPCIBusId(char *text, int room, int device) {
    REQUIRE(exists(device) && room > 12, INVALID_VALUE)
    std::snprintf(text, size_t(room), "0000:%02x:00.0", buses()[size_t(device)]);
    return SUCCESS;
}

EXPORT Result hipDeviceTotalMem(size_t *bytes, int device) {
    REQUIRE(exists(device), INVALID_DEVICE)
    *bytes = MEMORY_BYTES;
    return SUCCESS;
}

EXPORT Result hipDeviceCanAccessPeer(int *can, int device, int peer) {
    REQUIRE(exists(device) && exists(peer), INVALID_DEVICE)
    *can = device != peer;
    return SUCCESS;
}

EXPORT Result hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    REQUIRE(exists(peer) && peer != current_device && flags == 0, INVALID_DEVICE)
    const std::lock_guard guard(lock);
    return peers_enabled.insert({current_device, peer}).second ? SUCCESS : PEER_ACCESS_ALREADY_ENABLED;
}

EXPORT Result hipMemGetInfo(size_t *free, size_t *total) {
    const std::lock_guard guard(lock);
    *free = free_bytes();
    *total = MEMORY_BYTES;
    return SUCCESS;
}

EXPORT Result hipMalloc(void **start, size_t bytes) {
    return allocate(start, bytes, Kind::Device);
}

EXPORT Result hipExtMallocWithFlags(void **start, size_t bytes, unsigned flags) {
    REQUIRE(flags == 1, INVALID_VALUE)
    return allocate(start, bytes, Kind::FineGrained);
}

EXPORT Result hipFree(void *start) {
    return release(start, Kind::Device, Kind::FineGrained);
}

EXPORT Result hipHostRegister(void *start, size_t bytes, unsigned flags) {
    const std::lock_guard guard(lock);
    REQUIRE(flags == 2 && bytes > 0 && !holder_of(start, 1), INVALID_VALUE)
    allocations[static_cast<char *>(start)] = {bytes, Kind::Pinned, current_device, -1};
    return SUCCESS;
}

EXPORT Result hipHostGetDevicePointer(void **on_device, void *start, unsigned flags) {
    REQUIRE(flags == 0 && holder_of(start, 1) && is_of(start, Kind::Pinned), INVALID_VALUE)
    *on_device = start;
    return SUCCESS;
}

EXPORT Result hipHostUnregister(void *start) {
    return release(start, Kind::Pinned, Kind::Pinned);
}

// Real HIP would share any memory, but only fine-grained memory shows another GPU's writes to a running kernel.
EXPORT Result hipIpcGetMemHandle(IpcHandle *handle, void *start) {
    const std::lock_guard guard(lock);
    REQUIRE(allocations.contains(static_cast<char *>(start)) && is_of(start, Kind::FineGrained), INVALID_VALUE)
    *handle = {getpid(), holder_of(start, 1)->file, current_device, {}};
    return SUCCESS;
}

EXPORT Result hipIpcOpenMemHandle(void **start, IpcHandle handle, unsigned flags) {
    REQUIRE(flags == 1 && handle.process != getpid(), INVALID_CONTEXT)
    const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    struct stat status;
    REQUIRE(fstat(file, &status) == 0, INVALID_VALUE)
    char *mapped = map_guarded(file, size_t(status.st_size));
    const std::lock_guard guard(lock);
    allocations[mapped] = {size_t(status.st_size), Kind::Opened, handle.device, file};
    *start = mapped;
    return SUCCESS;
}

EXPORT Result hipIpcCloseMemHandle(void *start) {
    return release(start, Kind::Opened, Kind::Opened);
}

EXPORT Result hipMemsetD8Async(void *start, unsigned char byte, size_t bytes, Stream *stream) {
    REQUIRE(can_reach(start, bytes), INVALID_VALUE)
    return enqueue(stream, [=] { std::memset(start, byte, bytes); }, bytes);
}

EXPORT Result hipMemcpyAsync(char *to, const void *from, size_t bytes, unsigned direction, Stream *stream) {
    REQUIRE(direction == 4 && can_reach(to, bytes) && can_reach(from, bytes), INVALID_VALUE)
    const bool is_spoiled = (is_of(to, Kind::Pinned) && has_fault("host-link", current_device)) ||
                            (is_of(to, Kind::Opened) && has_fault("peer-link", current_device));
    return enqueue(stream, [=] {
        std::memcpy(to, from, bytes);
        to[bytes / 2] ^= char(is_spoiled);
    }, bytes);
}

EXPORT Result hipMemcpyHtoDAsync(void *to, const void *from, size_t bytes, Stream *stream) {
    REQUIRE(can_reach(to, bytes), INVALID_VALUE)
    return enqueue(stream, [=] { std::memcpy(to, from, bytes); }, bytes);
}

// It waits for no stream that was made not to block, so a launcher that forgets to wait reads old bytes.
EXPORT Result hipMemcpyDtoH(void *to, void *from, size_t bytes) {
    REQUIRE(can_reach(from, bytes), INVALID_VALUE)
    std::memcpy(to, from, bytes);
    return SUCCESS;
}
