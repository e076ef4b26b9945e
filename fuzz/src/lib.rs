//! What the fuzz targets check. Each function takes any bytes, and panics only if it has found a fault.

mod codecs;
mod formats;
mod input;
mod requests;
mod statements;

pub use codecs::{key, segment};
pub use formats::{copy, parameter};
pub use requests::kafka;
pub use statements::sql;

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn every_target_takes_its_seeds_and_random_bytes() {
        let mut rng = StdRng::seed_from_u64(0);
        let seeds = include_str!("../seeds.sql").lines().map(|line| line.as_bytes().to_vec());
        let noise = (0..300).map(|length| (0..length).map(|_| rng.random::<u8>() >> rng.random_range(0..8)).collect());
        for data in seeds.chain(noise) {
            [super::sql, super::copy, super::parameter, super::key, super::segment, super::kafka]
                .iter()
                .for_each(|run| run(&data));
        }
    }
}
