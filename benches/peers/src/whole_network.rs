//! ResNet beside `torch.compile`, on the same weights and images.

use std::path::Path;

use cutwater::{DType, PlanOptions, Stream};
use safetensors::{Dtype, tensor::TensorView};

use crate::{
    REPLAYS,
    cases::Amount,
    filter::Filter,
    photo,
    report::{Outcome, Report, Side, in_turns},
    resnet,
    timing::device_seconds,
    torch_peer::Torch,
    weights::{Array, Weights},
};

/// What PyTorch reads.
fn save(weights: &Weights, images: &Array) -> Outcome<tempfile::TempPath> {
    let arrays =
        weights.0.iter().map(|(name, array)| (name.as_str(), array)).chain([("images", images)]);
    let views = arrays.map(|(name, Array { shape, values })| {
        Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?))
    });
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    safetensors::serialize_to_file(views.collect::<Outcome<Vec<_>>>()?, None, &path)?;
    Ok(path)
}

pub(crate) fn compare(
    stream: &Stream,
    torch: &Torch<'_>,
    filter: &Filter,
    report: &mut Report,
) -> Outcome {
    let rows = resnet::ROWS.map(|(row, batch)| (row, batch, format!("network/{row}")));
    for (row, batch, name) in rows.into_iter().filter(|(.., name)| filter.admits(name)) {
        let (weights, images) = (resnet::seeded_weights(), resnet::seeded_images(batch));
        let file = save(&weights, &images)?;
        let exact = torch.logits(&file)?;
        let ours = |name, autotune| {
            let options = PlanOptions::new().autotune(autotune);
            let (graph, logits) = resnet::capture(stream, &weights, &images, DType::F16, options)?;
            resnet::compare(&logits, &exact)?;
            Outcome::Ok(Side::new(name, move || {
                Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))?)
            }))
        };
        let mut sides =
            vec![ours("cutwater", true)?, ours("cutwater, not autotuned", false)?.for_comparison()];
        sides.extend(torch.network_sides(&file)?);
        report.add(
            row,
            name,
            Some(Amount::Operations(batch * resnet::OPERATIONS)),
            in_turns(sides)?,
        );
    }
    Ok(())
}

/// Compares the example's logits for a photo with those of torchvision's network in f32.
pub(crate) fn check_logits(
    stream: &Stream,
    torch: &Torch<'_>,
    photo: &Path,
    weights: &Path,
) -> Outcome {
    let (weights, image) = (
        Weights::read(weights)?,
        Array { shape: photo::SHAPE.into(), values: photo::read(photo)? },
    );
    let exact = torch.logits(&save(&weights, &image)?)?;
    let (_, logits) = resnet::capture(stream, &weights, &image, DType::F16, PlanOptions::new())?;
    let error = resnet::compare(&logits, &exact)?;
    let [ours, theirs] =
        [logits, exact].map(|all| (0..all.len()).max_by(|&a, &b| all[a].total_cmp(&all[b])));
    println!(
        "the logits differ by {error:.5} of the largest; the best class is {ours:?}, and PyTorch's {theirs:?}"
    );
    Ok(())
}
