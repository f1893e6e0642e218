// Reads the metadata of a real code object, as LLVM's guide to the AMDGPU back end describes it.
#include <elf.h>
#include <msgpack.h>

#include <cstring>

#include "machine.h"

namespace {
constexpr unsigned NT_AMDGPU_METADATA = 32;

std::string text(const msgpack_object &value) {
    return {value.via.str.ptr, value.via.str.size};
}

const msgpack_object &field(const msgpack_object &map, const std::string &key) {
    for (unsigned i = 0; i < map.via.map.size; i++) {
        if (text(map.via.map.ptr[i].key) == key) {
            return map.via.map.ptr[i].val;
        }
    }
    std::abort();
}

std::vector<msgpack_object> items(const msgpack_object &list) {
    return {list.via.array.ptr, list.via.array.ptr + list.via.array.size};
}

CodeObject parse(const char *bytes, size_t size) {
    msgpack_unpacked all;
    msgpack_unpacked_init(&all);
    CodeObject object;
    if (msgpack_unpack_next(&all, bytes, size, nullptr) == MSGPACK_UNPACK_SUCCESS) {
        object.target = text(field(all.data, "amdhsa.target"));
        for (const msgpack_object &kernel : items(field(all.data, "amdhsa.kernels"))) {
            Signature &signature = object.kernels[text(field(kernel, ".name"))];
            signature.most_threads = field(kernel, ".max_flat_workgroup_size").via.u64;
            signature.lanes = field(kernel, ".wavefront_size").via.u64;
            for (const msgpack_object &argument : items(field(kernel, ".args"))) {
                const std::string kind = text(field(argument, ".value_kind"));
                if (!kind.starts_with("hidden_")) {
                    signature.arguments.push_back(
                        {field(argument, ".offset").via.u64, field(argument, ".size").via.u64, kind == "global_buffer"});
                }
            }
        }
    }
    msgpack_unpacked_destroy(&all);
    return object;
}
} // namespace

CodeObject read_code_object(const void *image) {
    const auto *bytes = static_cast<const char *>(image);
    const auto *header = static_cast<const Elf64_Ehdr *>(image);
    if (std::memcmp(bytes, ELFMAG, SELFMAG) != 0 || header->e_machine != EM_AMDGPU || header->e_type != ET_DYN) {
        return {};
    }
    const auto *segments = reinterpret_cast<const Elf64_Phdr *>(bytes + header->e_phoff);
    for (unsigned i = 0; i < header->e_phnum; i++) {
        const auto *note = reinterpret_cast<const Elf64_Nhdr *>(bytes + segments[i].p_offset);
        if (segments[i].p_type == PT_NOTE && note->n_type == NT_AMDGPU_METADATA) {
            return parse(reinterpret_cast<const char *>(note + 1) + (note->n_namesz + 3) / 4 * 4, note->n_descsz);
        }
    }
    return {};
}
