// Assembles the masks of kept boxes from their prototypes. masks.py explains it, and has its twin.

constexpr int KEPT_COLUMNS = 8, SCORE = 4;  // as in nms.py
constexpr float FEWEST_STEPS = 24, STEPS_PER_LOGIT = 256, LARGEST_SAMPLE = 32767;

// The samples along one side of a box, in cells of the prototypes.
struct Side {
    float start, length;
    int count, cells;

    __device__ Side(float low, float high, int pixels, int cells) : cells(cells) {
        const float scale = static_cast<float>(cells) / pixels;
        const float first = fminf(fmaxf(low, 0), pixels), last = fminf(fmaxf(high, 0), pixels);
        start = first * scale, length = fmaxf(last - first, 0) * scale;
        count = static_cast<int>(fmaxf(ceilf(length), FEWEST_STEPS)) + 1;
    }

    // Counted from the centre of the first cell, and kept between the centres.
    __device__ float place(int index) const {
        return fminf(fmaxf(start + length * index / (count - 1) - 0.5f, 0), cells - 1);
    }
};

// One block for each row of `kept`: blockIdx.x is its rank, and blockIdx.y its picture.
__global__ void sample_masks(const float* __restrict__ kept, const float* __restrict__ weights,
                             const float* __restrict__ prototypes, int channels, int height,
                             int width, int input_height, int input_width, int capacity,
                             int* grids, short* samples) {
    const size_t picture = blockIdx.y, row = picture * gridDim.x + blockIdx.x;
    const float* box = kept + row * KEPT_COLUMNS;
    const Side across(box[0], box[2], input_width, width), down(box[1], box[3], input_height, height);
    const bool is_used = box[SCORE] > 0;

    int first = 0;  // its samples follow those of the better boxes
    for (const float* each = box - blockIdx.x * KEPT_COLUMNS; is_used && each < box; each += KEPT_COLUMNS)
        first += Side(each[0], each[2], input_width, width).count *
                 Side(each[1], each[3], input_height, height).count;
    const int count = is_used ? down.count * across.count : 0;
    if (threadIdx.x == 0) {
        int* grid = grids + 4 * row;
        grid[0] = first, grid[1] = first + count, grid[2] = down.count, grid[3] = across.count;
    }
    if (first + count > capacity) return;

    weights += row * channels, prototypes += picture * channels * height * width;
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
        const float x = across.place(index % across.count), y = down.place(index / across.count);
        const int left = x, right = min(left + 1, width - 1);
        const int top = y, bottom = min(top + 1, height - 1);
        float logit = 0;
        for (int channel = 0; channel < channels; ++channel) {
            const float* upper = prototypes + (channel * height + top) * width;
            const float* lower = prototypes + (channel * height + bottom) * width;
            const float above = upper[left] + (upper[right] - upper[left]) * (x - left);
            const float below = lower[left] + (lower[right] - lower[left]) * (x - left);
            logit += weights[channel] * (above + (below - above) * (y - top));
        }
        const float steps = fminf(fmaxf(logit * STEPS_PER_LOGIT, -LARGEST_SAMPLE), LARGEST_SAMPLE);
        samples[picture * capacity + first + index] = __float2int_rn(steps);
    }
}
