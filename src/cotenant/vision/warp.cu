// Colour conversion, resizing and normalisation in one pass. `_warp_region` in warp.py is its twin.

struct Plane {
    int offset, row_step, column_step;
};

struct Picture {
    const unsigned char* data;
    int width, height;  // as stored
    int chroma_shift_x, chroma_shift_y;
    Plane planes[3];
    int transfer;  // 0 unless it is HDR
    int has_low_bytes;
    float to_rgb[3][4];
    float to_stored[2];
    float gamut[3][3];
};
static_assert(sizeof(Picture) == 160, "an address and Layout.packed, with no padding");

struct Region {
    float picture;
    float transform[2][3];
    float left, top, right, bottom;
};

struct Half {
    unsigned short bits;
};

__device__ void store(float* out, float value) { *out = value; }
__device__ void store(unsigned char* out, float value) { *out = __float2int_rn(value); }
__device__ void store(Half* out, float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out->bits) : "f"(value));
}

__device__ float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// This and `tone_map` are explained in hdr.py.
constexpr int PQ = 16, HLG = 18;
constexpr float WHITE_NITS = 203, KNEE = 0.6f;

__device__ float light_of(float code, int transfer) {
    const float signal = code / 255;
    if (transfer == PQ) {
        const float root = __powf(signal, 1 / 78.84375f);
        return __powf(fmaxf(root - 0.8359375f, 0) / (18.8515625f - 18.6875f * root), 1 / 0.1593017578f);
    }
    if (signal <= 0.5f) return signal * signal / 3;
    return (__expf((signal - 0.55991073f) / 0.17883277f) + 0.28466892f) / 12;
}

__device__ void tone_map(const Picture& picture, float rgb[3]) {
    const int transfer = picture.transfer;
    const float r = light_of(rgb[0], transfer), g = light_of(rgb[1], transfer);
    const float b = light_of(rgb[2], transfer);
    const float nits =
        transfer == HLG ? 1000 * __powf(0.2627f * r + 0.678f * g + 0.0593f * b, 0.2f) : 10000;
    for (int channel = 0; channel < 3; ++channel) {
        const float* row = picture.gamut[channel];
        rgb[channel] = fmaxf(row[0] * r + row[1] * g + row[2] * b, 0) * nits / WHITE_NITS;
    }
    const float peak = fmaxf(rgb[0], fmaxf(rgb[1], rgb[2]));
    const float dimming =
        peak > KNEE ? (1 - (1 - KNEE) * (1 - KNEE) / (peak + 1 - 2 * KNEE)) / peak : 1;
    for (int channel = 0; channel < 3; ++channel) {
        rgb[channel] = fminf(255 * __powf(rgb[channel] * dimming, 1 / 2.4f), 255);
    }
}

__device__ void sample_rgb(const Picture& picture, float x, float y, float rgb[3]) {
    x = clamp(x * picture.to_stored[0] - 0.5f, 0, picture.width - 1);
    y = clamp(y * picture.to_stored[1] - 0.5f, 0, picture.height - 1);
    const int x0 = x, x1 = min(x0 + 1, picture.width - 1);
    const int y0 = y, y1 = min(y0 + 1, picture.height - 1);
    const float across = x - x0, down = y - y0;

    float samples[3];
    for (int index = 0; index < 3; ++index) {
        const Plane plane = picture.planes[index];
        const int shift_x = index ? picture.chroma_shift_x : 0;
        const int shift_y = index ? picture.chroma_shift_y : 0;
        const unsigned char* upper = picture.data + plane.offset + (y0 >> shift_y) * plane.row_step;
        const unsigned char* lower = picture.data + plane.offset + (y1 >> shift_y) * plane.row_step;
        const int left = (x0 >> shift_x) * plane.column_step;
        const int right = (x1 >> shift_x) * plane.column_step;
        const auto blend = [&](int byte) {
            return (upper[left + byte] * (1 - across) + upper[right + byte] * across) * (1 - down) +
                   (lower[left + byte] * (1 - across) + lower[right + byte] * across) * down;
        };
        samples[index] = blend(0);
        if (picture.transfer && picture.has_low_bytes) samples[index] += blend(-1) / 256;
    }
    for (int channel = 0; channel < 3; ++channel) {
        const float* row = picture.to_rgb[channel];
        const float value = row[0] * samples[0] + row[1] * samples[1] + row[2] * samples[2] + row[3];
        rgb[channel] = clamp(value, 0, 255);
    }
    if (picture.transfer) tone_map(picture, rgb);
}

constexpr int BGR = 1, GREY = 2;  // orders of channels; 0 is RGB

// One thread for each output pixel: blockIdx.x picks the region, and blockIdx.y the pixels.
template <typename T>
__global__ void warp(const Picture* __restrict__ pictures, const Region* __restrict__ regions,
                     const float* __restrict__ scale_and_bias, float padding, int order,
                     int height, int width, int channel_step, int pixel_step, T* __restrict__ out) {
    const int pixel = blockIdx.y * blockDim.x + threadIdx.x;
    if (pixel >= height * width) return;
    const Region& region = regions[blockIdx.x];
    const float x = pixel % width + 0.5f, y = pixel / width + 0.5f;

    float rgb[3] = {padding, padding, padding};
    if (x > region.left && x < region.right && y > region.top && y < region.bottom) {
        const float(&m)[2][3] = region.transform;
        sample_rgb(pictures[static_cast<int>(region.picture)],
                   m[0][0] * x + m[0][1] * y + m[0][2], m[1][0] * x + m[1][1] * y + m[1][2], rgb);
    }
    const int channels = order == GREY ? 1 : 3;
    out += static_cast<size_t>(blockIdx.x) * channels * height * width + pixel * pixel_step;
    if (order == GREY) {
        const float grey = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
        store(out, grey * scale_and_bias[0] + scale_and_bias[3]);
        return;
    }
    for (int channel = 0; channel < 3; ++channel) {
        const float value = order == BGR ? rgb[2 - channel] : rgb[channel];
        store(out + channel * channel_step,
              value * scale_and_bias[channel] + scale_and_bias[3 + channel]);
    }
}
