// Part of a JPEG's pixels, from libjpeg-turbo.
//
// Only grey and colour files of 8 bits that draw no complaint are read here, and none in a build
// without the library. The rest are declined: the caller has a slower way to decode them or to say
// what is wrong.
#pragma once

#include <optional>

#include "bytes.h"
#include "image/picture.h"

namespace recordfeed::image {

// Each scan is a pass over the whole image, and may take only a few bytes. Real files have ten.
inline constexpr int kMaxScans = 500;

// The library's version, or null.
const char* jpeg_library();

// From the header. A file whose pixels would take more than `max_bytes` is declined.
std::optional<Size> jpeg_size(Bytes data, size_t max_bytes);

// At least `box` of the image at 1/`shrink` of its size, exactly as a decode of the whole gives it.
// Grey becomes RGB if there are 3 channels, but colour is declined if there is 1.
std::optional<Picture> decode_jpeg(Bytes data, int shrink, Box box, int channels);

}  // namespace recordfeed::image
