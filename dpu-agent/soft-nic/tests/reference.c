/* Writes what mlx5dv.h's own helpers and structs make of the cases in descriptors.rs. */
#include <infiniband/mlx5dv.h>
#include <stdio.h>

enum { INDEX = 0xfedc, QUEUE = 0xabcdef, BYTES = 1500, KEY = 0x01020304, INLINE = 18 };
static const uint64_t ADDRESS = 0x1122334455667788;

static void emit(uint8_t opcode, uint8_t flags, uint16_t inline_bytes) {
    union {
        uint8_t bytes[64];
        uint64_t aligned;
    } block = {{0}};
    uint8_t head[INLINE], segments = inline_bytes ? 4 : 3;
    for (size_t i = 0; i < sizeof head; i++) {
        head[i] = (uint8_t)(0x40 + i);
    }
    mlx5dv_set_ctrl_seg((void *)block.bytes, INDEX, opcode, 0, QUEUE, flags, segments, 0, 0);
    if (opcode == MLX5_OPCODE_SEND) {
        mlx5dv_set_eth_seg((void *)(block.bytes + 16), 0, 0, inline_bytes, head);
    } else {
        struct mlx5_wqe_raddr_seg remote = {.raddr = htobe64(~ADDRESS), .rkey = htobe32(~(uint32_t)KEY)};
        memcpy(block.bytes + 16, &remote, sizeof remote);
    }
    mlx5dv_set_data_seg((void *)(block.bytes + 16 * (segments - 1)), BYTES, KEY, ADDRESS);
    fwrite(block.bytes, 1, sizeof block.bytes, stdout);
}

int main(void) {
    for (int signalled = 0; signalled < 2; signalled++) {
        uint8_t flags = signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
        emit(MLX5_OPCODE_SEND, flags, 0);
        emit(MLX5_OPCODE_SEND, flags, INLINE);
        emit(MLX5_OPCODE_RDMA_WRITE, flags, 0);
    }
    struct mlx5_err_cqe error = {
        .syndrome = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
        .s_wqe_opcode_qpn = htobe32(MLX5_OPCODE_SEND << 24 | QUEUE),
        .wqe_counter = htobe16(INDEX),
        .op_own = MLX5_CQE_REQ_ERR << 4,
    };
    fwrite(&error, 1, sizeof error, stdout);
    return 0;
}
