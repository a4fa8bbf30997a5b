// Scores, thresholds and suppresses a detector's candidates. nms.py does the same on the CPU.

constexpr int KEPT_COLUMNS = 8;  // x1, y1, x2, y2, score, class, candidate, angle

struct Live {
    float4 box;
    float score;  // zero once kept or suppressed
    int class_id, candidate;
    float angle;
};
static_assert(sizeof(Live) == 32, "_LIVE_BYTES in nms.py");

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

__device__ float within(float value, float bound) { return fminf(fmaxf(value, -bound), bound); }

__device__ float2 turned(float x, float y, float angle) {
    const float cosine = cosf(angle), sine = sinf(angle);
    return {x * cosine - y * sine, x * sine + y * cosine};
}

// This and the next two are explained in turned_boxes.py.
__device__ float clamped_integral(float y, float bound) {
    const float inside = fminf(fabsf(y), bound);
    return inside * (fabsf(y) - inside / 2);
}

__device__ float area_under(float2 start, float2 end, float2 reach) {
    const float left = within(start.x, reach.x), right = within(end.x, reach.x);
    if (left == right) return 0;
    const float slope = (end.y - start.y) / (end.x - start.x);
    const float first = start.y + slope * (left - start.x), last = start.y + slope * (right - start.x);
    if (fabsf(last - first) <= 1e-3f * reach.y) return (right - left) * within((first + last) / 2, reach.y);
    const float rise = clamped_integral(last, reach.y) - clamped_integral(first, reach.y);
    return (right - left) * rise / (last - first);
}

__device__ float shared_area(float4 a, float angle, float4 b, float other_angle) {
    const float2 reach = {(a.z - a.x) / 2, (a.w - a.y) / 2}, other = {(b.z - b.x) / 2, (b.w - b.y) / 2};
    const float x = (b.x + b.z - a.x - a.z) / 2, y = (b.y + b.w - a.y - a.w) / 2;
    if (hypotf(x, y) >= hypotf(reach.x, reach.y) + hypotf(other.x, other.y)) return 0;
    const float2 place = turned(x, y, -angle);
    const auto corner = [&](int index) {
        const float across = index == 1 || index == 2 ? other.x : -other.x;
        const float2 spoke = turned(across, index < 2 ? -other.y : other.y, other_angle - angle);
        return float2{place.x + spoke.x, place.y + spoke.y};
    };
    float area = 0;
    float2 start = corner(3);
    for (int index = 0; index < 4; ++index) {
        const float2 end = corner(index);
        area += area_under(start, end, reach);
        start = end;
    }
    return fabsf(area);
}

__device__ bool overlaps(const Live& one, const Live& other, float iou_threshold) {
    const float4 a = one.box, b = other.box;
    const float width = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0);
    const float height = fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
    const bool is_turned = one.angle != 0 || other.angle != 0;
    const float both = is_turned ? shared_area(a, one.angle, b, other.angle) : width * height;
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
__global__ void select_boxes(Table boxes, Table scores, Table objectness, Table angles,
                             int is_centred, const float3* cells, const int* class_ids,
                             const bool* is_wanted, int class_count, int candidates,
                             float score_threshold, float iou_threshold, int limit, Live* scratch,
                             float* kept) {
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
        Live live = {{}, 0, 0, candidate, 0};
        for (int column = 0; column < scores.columns; ++column) {
            const float score = scores.at(candidate, column);
            if (score > live.score) live.score = score, live.class_id = column;
        }
        live.score *= weight;
        if (class_ids) live.class_id = class_ids[first + candidate];
        const bool is_known = live.class_id >= 0 && live.class_id < class_count;
        if (live.score >= score_threshold && is_known && is_wanted[live.class_id]) {
            live.box = corners(boxes, candidate, is_centred, cells);
            if (angles.values) live.angle = angles.at(candidate, 0);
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
                                 static_cast<float>(chosen.candidate), chosen.angle};
            for (int column = 0; column < KEPT_COLUMNS; ++column)
                kept[count * KEPT_COLUMNS + column] = row[column];
        }
        for (int at = threadIdx.x; at < live_count; at += blockDim.x) {
            const Live live = list[at];
            const bool competes = live.score > 0 && live.class_id == chosen.class_id;
            if (live.candidate == chosen.candidate ||
                (competes && overlaps(chosen, live, iou_threshold)))
                list[at].score = 0;
        }
    }
    for (int at = count * KEPT_COLUMNS + threadIdx.x; at < limit * KEPT_COLUMNS; at += blockDim.x)
        kept[at] = 0;
}

// One block for each picture. It copies the values of the kept candidates, and zeros for the rest.
__global__ void gather_kept(Table values, const float* kept, int limit, float* gathered) {
    const size_t first = static_cast<size_t>(blockIdx.x) * limit;
    for (int at = threadIdx.x; at < limit * values.columns; at += blockDim.x) {
        const float* row = kept + (first + at / values.columns) * KEPT_COLUMNS;
        const float score = row[4], candidate = row[6];
        gathered[first * values.columns + at] =
            score > 0 ? values.at(static_cast<int>(candidate), at % values.columns) : 0;
    }
}
