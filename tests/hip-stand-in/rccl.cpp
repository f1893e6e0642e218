// RCCL's calls as rccl.h declares them, for ranks on one host. Their data goes through a shared file.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "runtime.h"

EXPORT Result hipLaunchHostFunc(Stream *stream, void (*work)(void *), void *data);

namespace {
constexpr int FLOAT32 = 7, SUM = 0, INVALID_ARGUMENT = 4, MOST_RANKS = 8;
constexpr size_t MOST_ELEMENTS = 1 << 20;

struct Shared {
    std::atomic<int> arrivals;
    float inputs[MOST_RANKS][MOST_ELEMENTS];
};

struct Comm {
    Shared *shared;
    size_t rank, ranks;
    int meetings = 0;
    std::atomic<bool> is_aborted = false;

    void meet() {
        shared->arrivals++;
        for (meetings++; shared->arrivals < meetings * int(ranks) && !is_aborted;) {
            std::this_thread::yield();
        }
    }
};

struct Id {
    char path[128];
};

struct Config {
    size_t size;
    unsigned magic;
};

using Element = std::function<float(size_t)>;

int queue(Comm *comm, const float *input, size_t inputs, float *output, size_t outputs, Stream *stream, Element element) {
    REQUIRE(inputs <= MOST_ELEMENTS, INVALID_ARGUMENT)
    auto *work = new std::function<void()>([=] {
        std::memcpy(comm->shared->inputs[comm->rank], input, inputs * sizeof(float));
        comm->meet();
        for (size_t i = 0; i < outputs; i++) {
            output[i] = element(i);
        }
        comm->meet();
    });
    const auto run = [](void *own) { (*static_cast<std::function<void()> *>(own))(); };
    return hipLaunchHostFunc(stream, run, work) == SUCCESS ? 0 : INVALID_ARGUMENT;
}

Element total_from(Comm *comm, size_t first) {
    return [=](size_t i) {
        float sum = 0;
        for (size_t rank = 0; rank < comm->ranks; rank++) {
            sum += comm->shared->inputs[rank][first + i];
        }
        return sum;
    };
}

// The only group that is understood is an all-to-all of whole buffers, in the order of the ranks.
thread_local struct {
    Comm *comm;
    const float *input;
    float *output;
    size_t piece, calls;
    Stream *stream;
} group;
} // namespace

EXPORT int ncclGetVersion(int *version) {
    *version = 22203;
    return 0;
}

EXPORT int ncclGetUniqueId(Id *id) {
    const int file = memfd_create("rccl", MFD_CLOEXEC);
    std::snprintf(id->path, sizeof id->path, "/proc/%d/fd/%d", getpid(), file);
    return ftruncate(file, sizeof(Shared)) == 0 ? 0 : INVALID_ARGUMENT;
}

EXPORT int ncclCommInitRankConfig(Comm **comm, int ranks, Id id, int rank, Config *config) {
    REQUIRE(rank < ranks && ranks <= MOST_RANKS && config->magic == 0xcafebeef, INVALID_ARGUMENT)
    const int file = open(id.path, O_RDWR | O_CLOEXEC);
    void *shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(shared != MAP_FAILED && close(file) == 0, INVALID_ARGUMENT)
    *comm = new Comm{static_cast<Shared *>(shared), size_t(rank), size_t(ranks)};
    return 0;
}

EXPORT int ncclCommGetAsyncError(Comm *comm, int *state) {
    *state = 0;
    return comm ? 0 : INVALID_ARGUMENT;
}

EXPORT int ncclCommAbort(Comm *comm) {
    if (comm) {
        comm->is_aborted = true;
    }
    return 0;
}

EXPORT const char *ncclGetErrorString(int) {
    return "invalid argument";
}

EXPORT const char *ncclGetLastError(Comm *) {
    return "";
}

EXPORT int ncclAllReduce(const float *input, float *output, size_t count, int type, int operation, Comm *comm, Stream *stream) {
    REQUIRE(type == FLOAT32 && operation == SUM, INVALID_ARGUMENT)
    return queue(comm, input, count, output, count, stream, total_from(comm, 0));
}

EXPORT int ncclReduceScatter(const float *input, float *output, size_t piece, int type, int operation, Comm *comm, Stream *stream) {
    REQUIRE(type == FLOAT32 && operation == SUM, INVALID_ARGUMENT)
    return queue(comm, input, piece * comm->ranks, output, piece, stream, total_from(comm, piece * comm->rank));
}

EXPORT int ncclAllGather(const float *input, float *output, size_t piece, int type, Comm *comm, Stream *stream) {
    REQUIRE(type == FLOAT32, INVALID_ARGUMENT)
    return queue(comm, input, piece, output, piece * comm->ranks, stream,
                 [=](size_t i) { return comm->shared->inputs[i / piece][i % piece]; });
}

EXPORT int ncclGroupStart() {
    group = {};
    return 0;
}

EXPORT int ncclSend(const float *input, size_t piece, int type, int peer, Comm *comm, Stream *stream) {
    group = {comm, peer == 0 ? input : group.input, group.output, piece, group.calls + 1, stream};
    REQUIRE(type == FLOAT32 && input == group.input + size_t(peer) * piece, INVALID_ARGUMENT)
    return 0;
}

EXPORT int ncclRecv(float *output, size_t piece, int type, int peer, Comm *, Stream *) {
    group.output = peer == 0 ? output : group.output;
    group.calls++;
    REQUIRE(type == FLOAT32 && output == group.output + size_t(peer) * piece, INVALID_ARGUMENT)
    return 0;
}

EXPORT int ncclGroupEnd() {
    REQUIRE(group.comm && group.calls == 2 * group.comm->ranks, INVALID_ARGUMENT)
    const size_t piece = group.piece, whole = piece * group.comm->ranks;
    return queue(group.comm, group.input, whole, group.output, whole, group.stream,
                 [=, comm = group.comm](size_t i) { return comm->shared->inputs[i / piece][comm->rank * piece + i % piece]; });
}
