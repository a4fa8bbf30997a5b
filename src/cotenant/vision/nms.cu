// Scores, thresholds and suppresses a detector's candidates. nms.py does the same on the CPU.

constexpr int KEPT_COLUMNS = 7;  // x1, y1, x2, y2, score, class, candidate

struct Live {
    float4 box;
    float score;  // zero once kept or suppressed
    int class_id, candidate;
};

// An array of [pictures, candidates, columns], read where it lies.
struct Table {
    const float* values;
    int picture_step, candidate_step, column_step, columns;

    __device__ float at(int candidate, int column) const {
        const long long first = static_cast<long long>(blockIdx.x) * picture_step;
        return values[first + candidate * candidate_step + column * column_step];
    }
};

__device__ float4 corners(Table boxes, int candidate, bool is_centred, const float3* cells) {
    float x = boxes.at(candidate, 0), y = boxes.at(candidate, 1);
    float width = boxes.at(candidate, 2), height = boxes.at(candidate, 3);
    if (!is_centred) return {x, y, width, height};
    if (cells) {
        const float3 cell = cells[candidate];
        x = (x + cell.x) * cell.z, y = (y + cell.y) * cell.z;
        width = expf(width) * cell.z, height = expf(height) * cell.z;
    }
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

__device__ bool overlaps(float4 a, float4 b, float iou_threshold) {
    const float width = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0);
    const float height = fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
    const float both = width * height;
    const float either = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - both;
    return both > iou_threshold * either;
}

// Positive floats order as their bits do. Ties go to the earlier candidate, so that the result
// does not depend on the order in which threads filled the list.
__device__ unsigned long long rank(const Live& live) {
    return static_cast<unsigned long long>(__float_as_uint(live.score)) << 32 |
           ~static_cast<unsigned>(live.candidate);
}

// One block for each picture. Taking the best live box in turn needs no sort, and few are kept.
__global__ void select_boxes(Table boxes, Table scores, Table objectness, int is_centred,
                             const float3* cells, const int* class_ids, const bool* is_wanted,
                             int class_count, int candidates, float score_threshold,
                             float iou_threshold, int limit, Live* scratch, float* kept) {
    __shared__ int live_count;
    __shared__ unsigned long long best_rank;
    __shared__ Live best;
    const size_t first = static_cast<size_t>(blockIdx.x) * candidates;
    kept += static_cast<size_t>(blockIdx.x) * limit * KEPT_COLUMNS;
    Live* list = scratch + first;

    if (threadIdx.x == 0) live_count = 0;
    __syncthreads();
    for (int candidate = threadIdx.x; candidate < candidates; candidate += blockDim.x) {
        const float weight = objectness.values ? objectness.at(candidate, 0) : 1;
        if (!(weight >= score_threshold)) continue;
        Live live = {{}, 0, 0, candidate};
        for (int column = 0; column < scores.columns; ++column) {
            const float score = scores.at(candidate, column);
            if (score > live.score) live.score = score, live.class_id = column;
        }
        live.score *= weight;
        if (class_ids) live.class_id = class_ids[first + candidate];
        const bool is_known = live.class_id >= 0 && live.class_id < class_count;
        if (live.score >= score_threshold && is_known && is_wanted[live.class_id]) {
            live.box = corners(boxes, candidate, is_centred, cells);
            list[atomicAdd(&live_count, 1)] = live;
        }
    }

    int count = 0;
    for (; count < limit; ++count) {
        if (threadIdx.x == 0) best_rank = 0;
        __syncthreads();
        Live mine = {};
        for (int at = threadIdx.x; at < live_count; at += blockDim.x)
            if (rank(list[at]) > rank(mine)) mine = list[at];
        if (mine.score > 0) atomicMax(&best_rank, rank(mine));
        __syncthreads();
        if (best_rank == 0) break;
        if (rank(mine) == best_rank) best = mine;
        __syncthreads();

        const Live chosen = best;
        const float4 box = chosen.box;
        if (threadIdx.x == 0) {
            const float row[] = {box.x, box.y, box.z, box.w, chosen.score,
                                 static_cast<float>(chosen.class_id),
                                 static_cast<float>(chosen.candidate)};
            for (int column = 0; column < KEPT_COLUMNS; ++column)
                kept[count * KEPT_COLUMNS + column] = row[column];
        }
        for (int at = threadIdx.x; at < live_count; at += blockDim.x) {
            const Live live = list[at];
            const bool competes = live.score > 0 && live.class_id == chosen.class_id;
            if (live.candidate == chosen.candidate ||
                (competes && overlaps(box, live.box, iou_threshold)))
                list[at].score = 0;
        }
    }
    for (int at = count * KEPT_COLUMNS + threadIdx.x; at < limit * KEPT_COLUMNS; at += blockDim.x)
        kept[at] = 0;
}
