/* A condition under which a torch tensor is sure to have a dtype, a device and an aligned address.
 *
 * It reads six words of the tensor, at the offsets that frameworks/_torch/fields.py has found. */
#ifndef GUARDCACHE_TORCH_SHORTCUT_H
#define GUARDCACHE_TORCH_SHORTCUT_H

#include <Python.h>

typedef struct {
    uint64_t dispatch_keys; /* 0 until a tensor has shown what to expect */
    uint32_t dtype_and_device;
    uint32_t itemsize;
    size_t align_mask;
    uint16_t impl_at, dispatch_keys_at, dtype_at, storage_offset_at, storage_at, data_at;
} gc_torch_shortcut;

#define GC_FIELD(type, base, offset) (*(const type *)((const char *)(base) + (offset)))

static inline int gc_torch_fits(const gc_torch_shortcut *expected, PyObject *tensor) {
    if (!expected->dispatch_keys) return 0;
    const char *impl = GC_FIELD(char *, tensor, expected->impl_at);
    if (GC_FIELD(uint64_t, impl, expected->dispatch_keys_at) != expected->dispatch_keys) return 0;
    if (GC_FIELD(uint32_t, impl, expected->dtype_at) != expected->dtype_and_device) return 0;
    const char *storage = GC_FIELD(char *, impl, expected->storage_at);
    size_t data = storage ? GC_FIELD(size_t, storage, expected->data_at) : 0;
    size_t offset = GC_FIELD(size_t, impl, expected->storage_offset_at) * expected->itemsize;
    return data && !((data + offset) & expected->align_mask);
}

#endif
