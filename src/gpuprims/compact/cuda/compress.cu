// Keeps the narrow rows that a mask selects, by the stream compaction of compaction.cuh. It reads the mask once, and
// only the rows that are kept. Rows move as the widest words that their alignment allows, so one build serves all
// types.
#include "compaction.cuh"

using namespace gpuprims;
using namespace gpuprims::compact;
PARAMETERS

template <class Word>
struct Rows : PlainJob {
  int64_t size, fill;
  Divisor<uint32_t> by_words;  // of a row
  const Bool* mask;
  const Word* rows;
  Word* output;

  __device__ bool keeps(int64_t at, bool) const { return mask[at]; }
  __device__ const uint8_t* flag_bytes() const { return reinterpret_cast<const uint8_t*>(mask); }

  __device__ void write(const KeptInWarp& kept) const {
    uint32_t words = by_words.value;
    const Word* source = rows + kept.first * words;
    Word* target = output + kept.before.kept * words;
    auto load = [&](uint32_t i) {
      uint32_t row = by_words.divide(i);
      return source[(kept.places[row] - row) * words + i];
    };
    copy_in_warp<sizeof(Word) < kVectorBytes ? 8 : 4>(kept.within(size) * words, load,
                                                      [&](int i, Word word) { target[i] = word; });
  }

  __device__ void pad(int64_t slot) const {
    for (uint32_t i = 0; i < by_words.value; i++) output[slot * by_words.value + i] = from_fill_bits<Word>(fill);
  }
};

// A row's words are a power of two times those of its widest words, which changes only the divisor's shift.
struct RowShape {
  uint32_t max_word_bytes;
  Divisor<uint32_t> by_widest_words;
};

template <int kBytes = kVectorBytes>
Status run_with_words(cudaStream_t stream, const Sizes& sizes, const RowShape& shape, Scratch& scratch,
                      const void* rows, const Bool* mask, int64_t fill, void* output, int64_t* total) {
  if constexpr (kBytes > 1) {
    if (kBytes > shape.max_word_bytes || !is_aligned(rows, kBytes) || !is_aligned(output, kBytes)) {
      return run_with_words<kBytes / 2>(stream, sizes, shape, scratch, rows, mask, fill, output, total);
    }
  }
  using Word = WordOf<kBytes>;
  Divisor<uint32_t> by_words = shape.by_widest_words;
  for (uint32_t bytes = shape.max_word_bytes; bytes > kBytes; bytes /= 2) by_words.value *= 2, by_words.shift++;
  Rows<Word> job{{}, sizes.size, fill, by_words, mask, static_cast<const Word*>(rows), static_cast<Word*>(output)};
  return launch_compaction<kThreads, kBlocksPerSm, kRounds>(stream, sizes, scratch, job, total);
}

Status run(cudaStream_t stream, const Sizes& sizes, const RowShape& shape, Scratch scratch, const void* rows,
           const Bool* mask, int64_t fill, void* output, int64_t* total) {
  return run_with_words(stream, sizes, shape, scratch, rows, mask, fill, output, total);
}
