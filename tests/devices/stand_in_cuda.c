/* A stand-in for the CUDA libraries, on which the real CUDA provider runs without a GPU.
 *
 * It logs each call, copies memory and multiplies float matrices. No other kernel computes anything.
 * It is strict where a GPU would fail only now and then:
 *
 * - A stream does its work only when something waits for it, so a missing wait gives a wrong result.
 * - The host cannot read or write an address of device memory.
 * - Freed memory is never handed out again, and work that touches it is logged as a FAULT.
 * - During a capture, a call that allocates, frees or waits fails on any thread, and spoils the capture.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2, NOT_DURING_CAPTURE = 900, CAPTURE_SPOILED = 901 };
enum { DEVICE_COUNT = 2, MOST_STREAMS = 4096, PAGE = 4096 };
#define DEVICE_BYTES (1ul << 34)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)

/* The log */

static FILE *log_file;
static char *log_text;
static size_t log_size;
#define LOG(format, ...) fprintf(log_file, format "\n", ##__VA_ARGS__)

const char *stand_in_log(void) {
  LOCKED;
  fflush(log_file);
  return strndup(log_text, log_size);
}

/* Memory. Device addresses lie in `addresses`, and their contents at the same place in `contents`. */

static char *addresses, *contents;
static size_t bytes_used, sizes[DEVICE_BYTES / PAGE];
static char is_allocated[DEVICE_BYTES / PAGE];
static __thread int current_device;

__attribute__((constructor)) static void start(void) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  addresses = mmap(NULL, DEVICE_BYTES, PROT_NONE, flags, -1, 0);
  contents = mmap(NULL, DEVICE_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  log_file = open_memstream(&log_text, &log_size);
}

static int is_on_device(const char *address) {
  return address >= addresses && address < addresses + DEVICE_BYTES;
}

static void *contents_at(const char *address) {
  if (!is_on_device(address)) return (void *)address;
  if (!is_allocated[(address - addresses) / PAGE]) LOG("FAULT freed memory was used");
  return contents + (address - addresses);
}

/* Streams. A stream's handle is its number, and 0, 1 and 2 all mean the default stream. */

typedef struct {
  int transpose_a, transpose_b, m, n, k, stride_a, stride_b, stride_c;
  float alpha, beta;
} Product;

typedef struct {
  enum { KERNEL, COPY, MULTIPLY, WAIT } kind;
  void *target;
  const void *source, *second_source;
  size_t size; /* for WAIT, how much of the other stream's work to wait for */
  size_t other_stream;
  Product product;
} Work;

typedef struct {
  Work *work;
  size_t count, done;
} Queue;

static Queue streams[MOST_STREAMS];
static size_t stream_count = 3;
static Queue *capture;
static size_t captured_stream;
static int capture_is_spoiled;

/* Tests set these. */
int stand_in_spoils_captures;  /* as a kernel does that waits for the device */
int stand_in_capture_microseconds; /* how long a capture lasts, so that other threads run into it */

static Queue *queue_of(size_t stream) { return &streams[stream < 3 ? 0 : stream]; }

static void append(Queue *queue, Work work) {
  queue->work = realloc(queue->work, (queue->count + 1) * sizeof work);
  queue->work[queue->count++] = work;
}

static int is_captured(size_t stream) { return capture && stream == captured_stream; }

static int submit(size_t stream, Work work) {
  append(is_captured(stream) ? capture : queue_of(stream), work);
  return OK;
}

static void multiply(Product p, const float *a, const float *b, float *c) {
  for (int column = 0; column < p.n; column++)
    for (int row = 0; row < p.m; row++) {
      float sum = 0, *result = &c[row + column * p.stride_c];
      for (int i = 0; i < p.k; i++)
        sum += a[p.transpose_a ? i + row * p.stride_a : row + i * p.stride_a] *
               b[p.transpose_b ? column + i * p.stride_b : i + column * p.stride_b];
      *result = p.alpha * sum + (p.beta ? p.beta * *result : 0);
    }
}

static void work_until(Queue *queue, size_t count) {
  while (queue->done < count) {
    Work work = queue->work[queue->done++];
    if (work.kind == WAIT) work_until(queue_of(work.other_stream), work.size);
    if (work.kind == COPY && work.size)
      memmove(contents_at(work.target), contents_at(work.source), work.size);
    if (work.kind == MULTIPLY)
      multiply(work.product, contents_at(work.source), contents_at(work.second_source),
               contents_at(work.target));
  }
}

static void finish(size_t stream) { work_until(queue_of(stream), queue_of(stream)->count); }

static void finish_all(void) {
  for (size_t stream = 0; stream < stream_count; stream++) finish(stream);
}

#define NOT_WHILE_CAPTURING                      \
  if (capture) {                                 \
    LOG("FAULT %s during a capture", __func__);  \
    capture_is_spoiled = 1;                      \
    return NOT_DURING_CAPTURE;                   \
  }

/* The device */

int cudaGetDeviceCount(int *count) { *count = DEVICE_COUNT; return OK; }
int cudaGetDevice(int *device) { *device = current_device; return OK; }
int cudaSetDevice(int device) { current_device = device; return OK; }
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = DEVICE_BYTES; return OK; }
const char *cudaGetErrorName(int error) { return "cudaErrorOfTheStandIn"; }
const char *cudaGetErrorString(int error) { return "an error of the stand-in"; }

int cudaGetDeviceProperties(int *properties, int device) {
  enum { FIRST_LIMIT = 72, WARP_SIZE = 77, MAJOR = 90, MINOR = 91, END = 200 }; /* in CUDA 13 */
  for (int field = 0; field < END; field++) properties[field] = field < FIRST_LIMIT ? 0 : 1024;
  properties[WARP_SIZE] = 32;
  properties[MAJOR] = 9;
  properties[MINOR] = 0;
  return OK;
}

int cudaDeviceSynchronize(void) {
  LOCKED;
  NOT_WHILE_CAPTURING
  LOG("wait_for_device device=%d", current_device);
  finish_all();
  return OK;
}

/* Allocating and copying */

int cudaMalloc(char **address, size_t size) {
  LOCKED;
  NOT_WHILE_CAPTURING
  *address = NULL;
  if (size > DEVICE_BYTES - bytes_used) return OUT_OF_MEMORY;
  if (!size) return OK;
  size_t first = bytes_used / PAGE, pages = (size + PAGE - 1) / PAGE;
  *address = addresses + bytes_used;
  bytes_used += pages * PAGE;
  sizes[first] = size;
  memset(&is_allocated[first], 1, pages);
  LOG("allocate address=%zu size=%zu device=%d", (size_t)*address, size, current_device);
  return OK;
}

int cudaFree(char *address) {
  LOCKED;
  NOT_WHILE_CAPTURING
  if (!address) return OK;
  finish_all();
  size_t first = (address - addresses) / PAGE;
  if (!is_allocated[first]) LOG("FAULT memory was freed twice");
  memset(&is_allocated[first], 0, (sizes[first] + PAGE - 1) / PAGE);
  LOG("free address=%zu size=%zu", (size_t)address, sizes[first]);
  return OK;
}

int cudaMallocHost(void **address, size_t size) { return posix_memalign(address, PAGE, size); }
int cudaHostAlloc(void **address, size_t size) { return cudaMallocHost(address, size); }
int cudaFreeHost(void *address) { free(address); return OK; }

static void copy(void *target, const void *source, size_t size, size_t stream) {
  const char *name = !is_on_device(source) ? "upload" : is_on_device(target) ? "copy" : "download";
  LOG("%s target=%zu source=%zu size=%zu stream=%zu captured=%d", name, (size_t)target,
      (size_t)source, size, stream, is_captured(stream));
  if (!is_on_device(source) && !is_captured(stream)) /* CUDA reads pageable memory at once */
    source = memcpy(malloc(size), source, size);
  submit(stream, (Work){COPY, target, source, .size = size});
  if (!is_on_device(target) && !is_captured(stream)) finish(stream);
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, size_t stream) {
  LOCKED;
  copy(target, source, size, stream);
  return OK;
}

int cudaMemcpy(void *target, const void *source, size_t size, int kind) {
  LOCKED;
  NOT_WHILE_CAPTURING
  copy(target, source, size, 0);
  return OK;
}

/* Streams and events */

int cudaStreamCreateWithFlags(size_t *stream, int flags) {
  LOCKED;
  if (stream_count == MOST_STREAMS) return OUT_OF_MEMORY;
  *stream = stream_count++;
  return OK;
}

int cudaStreamSynchronize(size_t stream) {
  LOCKED;
  NOT_WHILE_CAPTURING
  LOG("wait_for_stream stream=%zu", stream);
  finish(stream);
  return OK;
}

/* An event is the work of waiting for it. */
int cudaEventCreate(Work **event) { *event = calloc(1, sizeof(Work)); return OK; }
int cudaEventCreateWithFlags(Work **event, int flags) { return cudaEventCreate(event); }
int cudaStreamWaitEvent(size_t stream, Work *event) { LOCKED; return submit(stream, *event); }

int cudaEventRecord(Work *event, size_t stream) {
  LOCKED;
  *event = (Work){WAIT, .size = queue_of(stream)->count, .other_stream = stream};
  return OK;
}

int cudaEventSynchronize(Work *event) {
  LOCKED;
  work_until(queue_of(event->other_stream), event->size);
  return OK;
}

/* Kernels. The code that nvcc generates passes a launch's stream through the first two functions. */

typedef struct { unsigned x, y, z; } Dimensions;
static __thread size_t stream_of_launch;

int __cudaPushCallConfiguration(Dimensions grid, Dimensions block, size_t shared, size_t stream) {
  stream_of_launch = stream;
  return OK;
}

int __cudaPopCallConfiguration(void *grid, void *block, void *shared, size_t *stream) {
  *stream = stream_of_launch;
  return OK;
}

static int launch(size_t stream, Work work) {
  LOCKED;
  LOG("kernel stream=%zu captured=%d target=%zu", stream, is_captured(stream), (size_t)work.target);
  return submit(stream, work);
}

int __cudaLaunchKernel(void) { return launch(stream_of_launch, (Work){KERNEL}); }

/* A cuBLAS handle holds its stream. */
int cublasCreate_v2(size_t **handle) {
  LOCKED;
  LOG("create_cublas");
  *handle = calloc(1, sizeof(size_t));
  return OK;
}

int cublasSetStream_v2(size_t *handle, size_t stream) { *handle = stream; return OK; }

int cublasSgemm_v2(size_t *handle, int transpose_a, int transpose_b, int m, int n, int k,
                   float *alpha, float *a, int stride_a, float *b, int stride_b, float *beta,
                   float *c, int stride_c) {
  Product product = {transpose_a, transpose_b, m, n, k, stride_a, stride_b, stride_c, *alpha, *beta};
  return launch(*handle, (Work){MULTIPLY, c, a, b, .product = product});
}

/* Graphs. A graph is a queue of work, which each launch submits again. */

int cudaStreamBeginCapture(size_t stream, int mode) {
  {
    LOCKED;
    NOT_WHILE_CAPTURING
    LOG("capture stream=%zu", stream);
    capture = calloc(1, sizeof(Queue));
    captured_stream = stream;
    capture_is_spoiled = stand_in_spoils_captures;
  }
  usleep(stand_in_capture_microseconds);
  return OK;
}

int cudaStreamIsCapturing(size_t stream, int *status) {
  LOCKED;
  *status = is_captured(stream);
  return OK;
}

int cudaStreamEndCapture(size_t stream, Queue **graph) {
  LOCKED;
  *graph = capture_is_spoiled ? NULL : capture;
  capture = NULL;
  return capture_is_spoiled ? CAPTURE_SPOILED : OK;
}

int cudaGraphInstantiate(Queue **executable, Queue *graph) { *executable = graph; return OK; }

int cudaGraphLaunch(Queue *graph, size_t stream) {
  LOCKED;
  LOG("launch_graph stream=%zu", stream);
  for (size_t index = 0; index < graph->count; index++) submit(stream, graph->work[index]);
  return OK;
}
