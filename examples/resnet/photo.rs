//! A photo as the network was trained to see it.

use std::{fs::File, io::BufReader, path::Path};

use image::{DynamicImage, ImageDecoder, ImageReader, Limits, imageops::FilterType};
use zune_jpeg::{JpegDecoder, zune_core::options::DecoderOptions};

use crate::weights::Outcome;

const SIDE: u32 = 224;
pub const SHAPE: [usize; 4] = [1, 3, SIDE as usize, SIDE as usize];
/// The share of the shorter side that is kept, and each colour's mean and deviation in ImageNet.
const CROP: f64 = 0.95;
const COLOURS: [(f32, f32); 3] = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

fn upright(path: &Path) -> Outcome<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    // `image` fills in what a JPEG lacks, and hides its decoder's strict mode. Other flaws may pass.
    let strict = DecoderOptions::default().set_strict_mode(true);
    let jpeg = JpegDecoder::new_with_options(BufReader::new(File::open(path)?), strict).decode();
    if jpeg.is_err_and(|fault| fault.is_recoverable_eof()) {
        return Err("it is cut short; copy or download it again".into());
    }
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(photo)
}

/// The middle of a JPEG or a PNG, in row-major order.
pub fn read(path: &Path) -> Outcome<Vec<f32>> {
    let photo = upright(path)
        .map_err(|fault| format!("cannot read {} as a JPEG or a PNG: {fault}", path.display()))?;
    let side = (f64::from(photo.width().min(photo.height())) * CROP).ceil() as u32;
    let middle =
        photo.crop_imm((photo.width() - side) / 2, (photo.height() - side) / 2, side, side);
    let pixels = &middle.resize_exact(SIDE, SIDE, FilterType::CatmullRom).to_rgb32f();
    let plane = |(colour, (mean, deviation))| {
        pixels.pixels().map(move |it| (it.0[colour as usize] - mean) / deviation)
    };
    Ok((0u8..).zip(COLOURS).flat_map(plane).collect())
}

#[test]
fn a_cut_photo_is_refused() -> Outcome {
    let folder = tempfile::tempdir()?;
    let photo = image::RgbImage::from_fn(128, 128, |x, y| [(x * y) as u8; 3].into());
    for (name, words) in [("photo.jpg", "cut short"), ("photo.png", "cannot read")] {
        let path = folder.path().join(name);
        photo.save(&path)?;
        assert_eq!(upright(&path)?.width(), 128);
        let whole = std::fs::read(&path)?;
        for tenths in [9, 5, 1] {
            std::fs::write(&path, &whole[..whole.len() * tenths / 10])?;
            let error = read(&path).err().ok_or(name)?.to_string();
            assert!(error.contains(words), "{error}");
        }
    }
    Ok(())
}
