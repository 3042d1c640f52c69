//! The one list of the kernel families. CI compiles all that it gives, for every GPU and NVRTC.

use cutwater_core::Result;

use crate::{
    activation, add, attention, cross_entropy, fallback, few_rows, gather, index_add, map,
    norm_gradients, optimizer, packed, pad, pool, random, reduce, rotary, rows, sample::Sample,
    sampling, scan, sequences, sort,
};

/// Every form of every kernel, for a GPU with or without thread block clusters.
pub fn samples(has_clusters: bool) -> Result<Vec<Sample>> {
    let families = [
        activation::samples::all(),
        vec![add::sample()],
        attention::samples::all(has_clusters)?,
        cross_entropy::samples::all(has_clusters)?,
        fallback::samples::all(),
        few_rows::samples::all(has_clusters),
        gather::samples::all()?,
        index_add::samples::all()?,
        map::samples::all()?,
        norm_gradients::samples::all()?,
        optimizer::samples::all(),
        packed::samples::all(),
        pad::samples::all()?,
        pool::samples::all()?,
        random::samples::all(),
        reduce::samples::all()?,
        rotary::samples::all(),
        rows::samples::all(has_clusters)?,
        sampling::samples::all(),
        scan::samples::all()?,
        sequences::samples::all(),
        sort::samples::all(),
    ];
    Ok(families.concat())
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn every_cuda_file_belongs_to_a_listed_kernel() {
        let samples = samples(true).unwrap();
        let entries = |folder: &Path| {
            fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
        };
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        // `device` has the headers that all kernels share.
        let families = entries(&source).filter(|folder| !folder.ends_with("device"));
        let mut kernels = 0;
        for file in families.flat_map(|folder| entries(&folder)).chain(entries(&source)) {
            let name = file.file_name().unwrap().to_str().unwrap();
            let is_listed = |sample: &Sample| match name.ends_with(".cu") {
                true => sample.source.contains(&format!("#include \"{name}\"")),
                false => sample.files.iter().any(|&(own, _)| own == name),
            };
            if name.ends_with(".cu") || name.ends_with(".cuh") {
                assert!(
                    samples.iter().any(is_listed),
                    "no sample in catalogue.rs uses {}",
                    file.display()
                );
                kernels += 1;
            }
        }
        assert!(kernels >= 10, "found only {kernels} files in {}", source.display());
    }
}
