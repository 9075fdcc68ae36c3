/* Integer dot products at any vector width. VNNI, if defined, is the prefix that picks their encoding.
 * They are assembly because GCC copies the accumulator around each of the intrinsics, and then spills. */

#define FAST_INT16 1

#ifdef VNNI
#define BYTE_OFFSET 128

INLINE vi vi_dot_pairs(vi a, vi b, vi c) {
    __asm__(VNNI "vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

INLINE vi vi_dot_bytes(vi a, vi b, vi c) {
    __asm__(VNNI "vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}
#else
INLINE vi vi_dot_pairs(vi a, vi b, vi c) {
    vi products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(c), "=&v"(products) : "v"(a), "v"(b));
    return c;
}
#endif
