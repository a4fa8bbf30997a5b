// Each kernel has a twin of the same name in painting.py or canvas.py, which explains it.

struct Plane {
    int offset, row_step, column_step;
};

struct Geometry {  // as `Layout.geometry`
    int width, height;
    int chroma_shift_x, chroma_shift_y;
    Plane planes[3];
    int transfer, has_low_bytes;
};

struct Mark {  // as `_RECORD`
    int left, top, right, bottom;
    int stencil_at, is_blur;
    float x1, y1, x2, y2, radius;
    float opacity;
    float ink[3];
};
static_assert(sizeof(Geometry) == 60 && sizeof(Mark) == 60, "there must be no padding");

constexpr int CELLS = 3, SAMPLES = 16, WARP = 32;

__device__ float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// Where the sample of that plane lies for the pixel at (x, y).
__device__ int place(const Geometry& geometry, int plane, int x, int y) {
    const Plane& steps = geometry.planes[plane];
    if (plane) {
        x >>= geometry.chroma_shift_x;
        y >>= geometry.chroma_shift_y;
    }
    return steps.offset + y * steps.row_step + x * steps.column_step;
}

// One thread for each square of four pixels.
__global__ void convert(const unsigned char* __restrict__ data, const Geometry* geometry,
                        const float* __restrict__ to_yuv, int width, int height,
                        unsigned char* __restrict__ out) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (2 * column >= width || 2 * row >= height) return;
    const auto mixed = [&](int plane, const float* samples) {
        const float* mix = to_yuv + 4 * plane;
        const float value = mix[0] * samples[0] + mix[1] * samples[1] + mix[2] * samples[2] + mix[3];
        return static_cast<unsigned char>(clamp(value + 0.5f, 0, 255));
    };
    float means[3] = {0, 0, 0};
    for (int y = 2 * row; y < 2 * row + 2; ++y) {
        for (int x = 2 * column; x < 2 * column + 2; ++x) {
            const int from_x = min(x, geometry->width - 1), from_y = min(y, geometry->height - 1);
            float samples[3];
            for (int plane = 0; plane < 3; ++plane) {
                samples[plane] = data[place(*geometry, plane, from_x, from_y)];
                means[plane] += samples[plane] / 4;
            }
            out[y * width + x] = mixed(0, samples);
        }
    }
    const int at = width * height + row * (width / 2) + column;
    out[at] = mixed(1, means);
    out[at + width * height / 4] = mixed(2, means);
}

// One block for each mark, and one thread for each cell of each plane.
__global__ void measure(const unsigned char* __restrict__ data, const Geometry* geometry,
                        const Mark* __restrict__ marks, float* __restrict__ cells) {
    const Mark& mark = marks[blockIdx.x];
    if (!mark.is_blur) return;
    const int column = threadIdx.x, row = threadIdx.y, plane = threadIdx.z;
    int total = 0;
    for (int down = row * SAMPLES; down < (row + 1) * SAMPLES; ++down) {
        const int y = mark.top + (2 * down + 1) * (mark.bottom - mark.top) / (2 * CELLS * SAMPLES);
        for (int across = column * SAMPLES; across < (column + 1) * SAMPLES; ++across) {
            const int x =
                mark.left + (2 * across + 1) * (mark.right - mark.left) / (2 * CELLS * SAMPLES);
            total += data[place(*geometry, plane, x, y)];
        }
    }
    const int cell = ((blockIdx.x * 3 + plane) * CELLS + row) * CELLS + column;
    cells[cell] = static_cast<float>(total) / (SAMPLES * SAMPLES);
}

__device__ float coverage(const Mark& mark, const unsigned char* stencils, int x, int y) {
    if (x < mark.left || x >= mark.right || y < mark.top || y >= mark.bottom) return 0;
    if (mark.stencil_at >= 0) {
        const int at = (y - mark.top) * (mark.right - mark.left) + x - mark.left;
        return stencils[mark.stencil_at + at] / 255.0f;
    }
    if (mark.radius < 0) return 1;
    const float dx = mark.x2 - mark.x1, dy = mark.y2 - mark.y1;
    const float px = x + 0.5f - mark.x1, py = y + 0.5f - mark.y1;
    const float along = clamp((px * dx + py * dy) / fmaxf(dx * dx + dy * dy, 1e-6f), 0, 1);
    return clamp(mark.radius + 0.5f - hypotf(px - along * dx, py - along * dy), 0, 1);
}

__device__ float blurred(const Mark& mark, const float* cells, int x, int y) {
    const float u = (x + 0.5f - mark.left) * CELLS / (mark.right - mark.left) - 0.5f;
    const float v = (y + 0.5f - mark.top) * CELLS / (mark.bottom - mark.top) - 0.5f;
    const int column = min(static_cast<int>(fmaxf(u, 0)), CELLS - 2);
    const int row = min(static_cast<int>(fmaxf(v, 0)), CELLS - 2);
    const float across = clamp(u - column, 0, 1), down = clamp(v - row, 0, 1);
    const float *upper = cells + row * CELLS + column, *lower = upper + CELLS;
    return (upper[0] * (1 - across) + upper[1] * across) * (1 - down) +
           (lower[0] * (1 - across) + lower[1] * across) * down;
}

// One thread for each sample of each plane, which goes through the marks in order. A warp has 32
// samples of one row. Its threads test 32 marks at a time, and visit only those that touch it.
__global__ void paint(unsigned char* __restrict__ data, const Geometry* geometry,
                      const Mark* __restrict__ marks, int count,
                      const unsigned char* __restrict__ stencils, const float* __restrict__ cells) {
    const int plane = blockIdx.z;
    const int wide = plane ? 1 << geometry->chroma_shift_x : 1;
    const int high = plane ? 1 << geometry->chroma_shift_y : 1;
    const int warp_left = blockIdx.x * WARP * wide, x = warp_left + threadIdx.x * wide;
    const int y = (blockIdx.y * blockDim.y + threadIdx.y) * high;
    if (warp_left >= geometry->width || y >= geometry->height) return;  // for the whole warp
    for (int first = 0; first < count; first += WARP) {
        const Mark& tested = marks[min(first + static_cast<int>(threadIdx.x), count - 1)];
        const bool touches = first + threadIdx.x < count && tested.top < y + high &&
                             tested.bottom > y && tested.left < warp_left + WARP * wide &&
                             tested.right > warp_left;
        for (unsigned bits = __ballot_sync(~0u, touches); bits; bits &= bits - 1) {
            const int index = first + __ffs(bits) - 1;
            const Mark& mark = marks[index];
            float share = 0;
            for (int down = 0; down < high; ++down) {
                for (int across = 0; across < wide; ++across) {
                    share += coverage(mark, stencils, x + across, y + down);
                }
            }
            if (share > 0) {  // and so the sample is within the picture, as every mark is
                const float* own_cells = cells + (index * 3 + plane) * CELLS * CELLS;
                const float ink = mark.is_blur ? blurred(mark, own_cells, x, y) : mark.ink[plane];
                unsigned char& sample = data[place(*geometry, plane, x, y)];
                sample = sample + (ink - sample) * share * mark.opacity / (wide * high) + 0.5f;
            }
        }
    }
}
