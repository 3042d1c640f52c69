//! Classifies a photo with a pretrained ResNet: fused f16 convolutions in one graph, with no
//! `unsafe`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use cutwater::{DType, Device, Layout, PlanOptions, kernels::eval_copy};
use cutwater_hub::Repository;
use cutwater_resnet::{
    network::Network,
    photo,
    weights::{Outcome, Weights},
};

const MODELS: [&str; 2] = ["timm/resnet50.a1_in1k", "timm/resnet18.a1_in1k"];

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let outcome = match &arguments[..] {
        [photo] if !photo.starts_with("--help") => classify(photo, MODELS[0].as_ref()),
        [photo, model] => classify(photo, model),
        _ => Err(format!("usage: resnet IMAGE [{} | FILE.safetensors]", MODELS.join(" | ")).into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn classify(photo: &Path, model: &Path) -> Outcome {
    let (pixels, stream) = (photo::read(photo)?, Device::new(0)?.stream()?);
    let file = match MODELS.iter().find(|name| model.as_os_str() == **name) {
        Some(name) => Repository::new(name)?.fetch("model.safetensors")?,
        None => model.into(),
    };
    let network = Network::new(&stream, &Weights::read(&file)?, DType::F16, PlanOptions::new())?;
    let pixels = stream.upload_tensor(&pixels, &photo::SHAPE)?;
    let image = eval_copy(&stream, &pixels, Layout::channels_last(DType::F16, &photo::SHAPE)?)?;

    let (graph, logits) = stream.capture(|| network.run(&stream, &image))?;
    stream.replay(&graph)?;
    let start = stream.record()?;
    stream.replay(&graph)?;
    println!(
        "{}, {:.2?} for the network",
        stream.device(),
        stream.record()?.elapsed_since(&start)?
    );

    let mut ranked: Vec<_> =
        stream.download_tensor::<f32>(&logits)?.into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let weight = |logit: f32| (logit - ranked[0].1).exp();
    let total: f32 = ranked.iter().map(|&(_, logit)| weight(logit)).sum();
    let names = class_names(ranked.len())
        .inspect_err(|error| eprintln!("no class names: {error}"))
        .unwrap_or_default();
    for &(class, logit) in ranked.iter().take(5) {
        let name = names[class.to_string()].as_str().unwrap_or_default();
        println!("{:5.1}%  {class:3} {name}", 100.0 * weight(logit) / total);
    }
    Ok(())
}

/// ImageNet's class names, by their numbers as text. timm's repositories do not have them.
fn class_names(classes: usize) -> Outcome<serde_json::Value> {
    if classes != 1000 {
        return Err(format!("the model has {classes} classes, and ImageNet has 1000").into());
    }
    let config = fs::read(Repository::new("microsoft/resnet-50")?.fetch("config.json")?)?;
    Ok(serde_json::from_slice::<serde_json::Value>(&config)?["id2label"].clone())
}

#[test]
fn other_classes_do_not_get_imagenets_names() {
    for classes in [10, 1001] {
        let error = class_names(classes).unwrap_err().to_string();
        assert_eq!(error, format!("the model has {classes} classes, and ImageNet has 1000"));
    }
}
