#include "image/jpeg.h"

#ifdef RECORDFEED_JPEG

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#define TEXT(tokens) #tokens
#define EXPANDED_TEXT(macro) TEXT(macro)

namespace recordfeed::image {
namespace {

// Colour is interpolated between neighbours, and the library takes a crop's edge for the image's.
constexpr int kMargin = 4;

class Reader {
 public:
  Reader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0) give_up(info);  // a warning, after which the library would invent pixels
    };
    progress_.progress_monitor = [](j_common_ptr info) {
      if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > kMaxScans) give_up(info);
    };
  }
  Reader(const Reader&) = delete;
  ~Reader() { jpeg_destroy_decompress(&info_); }

  Size size() const { return {int(info_.image_width), int(info_.image_height)}; }
  int channels() const { return info_.num_components; }

  bool open(Bytes data) {
    if (!as_text(data).starts_with("\xff\xd8\xff")) return false;
    const bool has_header = attempt([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, data.data(), data.size());
      jpeg_read_header(&info_, TRUE);
    });
    if (!has_header || info_.data_precision != 8 || info_.arith_code) return false;
    // A file that is cut below the crop would otherwise fail in some epochs and not in others.
    const auto scans = as_text({info_.src->next_input_byte, info_.src->bytes_in_buffer});
    return (channels() == 1 || channels() == 3) && scans.rfind("\xff\xd9") != scans.npos;
  }

  std::optional<Picture> read(int shrink, Box box, int channels) {
    info_.scale_num = 1;
    info_.scale_denom = shrink;
    info_.out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    if (channels < this->channels() || !attempt([&] { jpeg_start_decompress(&info_); })) return {};
    const Box whole = shrunk({0, 0, size().width, size().height}, shrink);
    if (int(info_.output_width) != whole.width) return {};  // a lossless file is never shrunk
    // A progressive file has been read by now, and its blocks may be smoothed with their
    // neighbours.
    const int margin = info_.progressive_mode ? whole.width : kMargin;
    JDIMENSION left = std::max(box.x - margin, 0);
    JDIMENSION width = std::min(box.right() + margin, whole.width) - left;
    if (!attempt([&] { jpeg_crop_scanline(&info_, &left, &width); })) return {};
    Picture picture({int(left), box.y, int(width), box.height}, channels);
    std::vector<JSAMPROW> rows(box.height);
    for (int y = 0; y < box.height; ++y) rows[y] = picture.at(left, box.y + y);
    int done = 0;
    const bool is_read = attempt([&] {
      if (box.y && int(jpeg_skip_scanlines(&info_, box.y)) != box.y) return;
      for (int count = 1; count && done < box.height; done += count) {
        count = jpeg_read_scanlines(&info_, &rows[done], box.height - done);
      }
    });
    if (!is_read || done < box.height) return {};
    return picture;
  }

 private:
  // The library leaves by longjmp, which runs no destructors, so `calls` must own nothing.
  template <typename Calls>
  [[gnu::noinline]] bool attempt(Calls calls) {
    if (setjmp(failure_)) return false;
    calls();
    return true;
  }

  [[noreturn]] static void give_up(j_common_ptr info) {
    std::longjmp(static_cast<Reader*>(info->client_data)->failure_, 1);
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failure_;
};

}  // namespace

const char* jpeg_library() { return "libjpeg-turbo " EXPANDED_TEXT(LIBJPEG_TURBO_VERSION); }

std::optional<Size> jpeg_size(Bytes data, size_t max_bytes) {
  Reader reader;
  if (!reader.open(data)) return {};
  const Size size = reader.size();
  if (static_cast<size_t>(size.width) * size.height * reader.channels() > max_bytes) return {};
  return size;
}

std::optional<Picture> decode_jpeg(Bytes data, int shrink, Box box, int channels) {
  Reader reader;
  return reader.open(data) ? reader.read(shrink, box, channels) : std::nullopt;
}

}  // namespace recordfeed::image

#else

namespace recordfeed::image {

const char* jpeg_library() { return nullptr; }
std::optional<Size> jpeg_size(Bytes, size_t) { return {}; }
std::optional<Picture> decode_jpeg(Bytes, int, Box, int) { return {}; }

}  // namespace recordfeed::image

#endif
