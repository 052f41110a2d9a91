//! The relays of an audit, from its flags or from the config of `run`.

use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::{ArgAction, ArgMatches, Command, FromArgMatches};
use probe_core::model::{Currency, Price};

use super::config::{Config, Plan};
use super::endpoint;
use super::options::Options;
use super::target::Target;
use super::tokenizer::{self, Tokenizer};

/// The relays to audit, and the baselines that they are compared with.
#[derive(Default)]
pub struct Field {
    pub relays: Vec<Contender>,
    pub baselines: Vec<Contender>,
}

pub struct Contender {
    pub target: Rc<Target>,
    pub price: Option<Price>,
    /// An index into the baselines.
    pub baseline: Option<usize>,
    /// From a file. Without one, the model's name may pick a built-in one.
    pub tokenizer: Option<Tokenizer>,
}

impl Field {
    /// Targets that differ only in their workload are one relay, under the first one's name.
    pub fn of_config(config: &Config) -> Result<Self> {
        let is_baseline = |plan: &&Plan| {
            config.plans.iter().any(|other| other.baseline.as_ref() == Some(&plan.target.name))
        };
        let (baselines, relays): (Vec<&Plan>, Vec<&Plan>) = config.plans.iter().partition(is_baseline);
        let contender = |plan: &&Plan| Contender {
            target: plan.target.clone(),
            price: plan.price,
            baseline: baselines
                .iter()
                .position(|baseline| Some(&baseline.target.name) == plan.baseline.as_ref()),
            tokenizer: plan.tokenizer.clone(),
        };
        let is_same = |a: &Target, b: &Target| {
            (&a.route.url, &a.prompt.model) == (&b.route.url, &b.prompt.model)
                && (a.prompt.workload, a.reuse_after) != (b.prompt.workload, b.reuse_after)
        };
        let firsts = relays
            .iter()
            .enumerate()
            .filter(|(n, plan)| !relays[..*n].iter().any(|earlier| is_same(&earlier.target, &plan.target)));
        let relays: Vec<Contender> = firsts.map(|(_, plan)| contender(plan)).collect();
        ensure!(!relays.is_empty(), "the config has no [[target]] to audit that is not a baseline");
        Ok(Self { relays, baselines: baselines.iter().map(contender).collect() })
    }
}

/// The flags that name the relays.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Relays {
    /// The relays: each an origin, an SDK base URL such as https://relay.example/v1, or the whole endpoint
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    /// A model to ask each relay for; may be repeated
    #[arg(long = "model", value_name = "NAME", num_args = 1..)]
    models: Vec<String>,
    /// The provider's own URL, to compare the relays with
    #[arg(long, value_name = "URL")]
    baseline: Option<String>,
    /// For a million input and output tokens, such as 2.5/10. FOR is a relay's name, a model, or NAME@MODEL; may be repeated
    #[arg(long = "price", value_name = "[FOR=]IN/OUT")]
    prices: Vec<Quote>,
    /// Of those prices
    #[arg(long, value_name = "CODE", default_value = "USD")]
    currency: Currency,
    /// The model's tokenizer.json, to recount usage with. OpenAI's tokenizers are built in
    #[arg(long, value_name = "FILE")]
    tokenizer_file: Option<PathBuf>,
    /// The variable that holds the baseline's key [default: the API's usual one, for the provider's own host]
    #[arg(long, value_name = "VAR", requires = "baseline", help_heading = "Key")]
    baseline_key_env: Option<String>,
    #[command(flatten)]
    pub each: EachRelay,
}

impl Relays {
    pub fn field(&self) -> Result<Field> {
        ensure!(
            !self.urls.is_empty(),
            "name the relays before --model, as in: audit https://relay.example/v1 --model gpt-4o"
        );
        ensure!(!self.models.is_empty(), "name the model to ask for, with --model");
        ensure!(
            self.tokenizer_file.is_none() || self.models.len() == 1,
            "--tokenizer-file is one model's, so give one --model"
        );
        ensure!(
            !self.models.iter().any(|model| model.contains("://")),
            "a URL stands among the models; name every relay before --model"
        );
        let urls: Vec<&String> = self.urls.iter().chain(&self.baseline).collect();
        let names = names(&urls)?;
        let tokenizer = self.tokenizer_file.as_deref().map(tokenizer::from_file).transpose()?;
        for quote in &self.prices {
            let fits = |name: &String| self.models.iter().any(|model| quote.fit(name, model).is_some());
            ensure!(
                names.iter().any(fits),
                "--price names “{}”, which is no model and none of: {}",
                quote.subject,
                names.join(", ")
            );
        }

        let mut field = Field::default();
        for (number, model) in self.models.iter().enumerate() {
            ensure!(!self.models[..number].contains(model), "the model {model} is given twice");
            for (index, (url, name)) in urls.iter().zip(&names).enumerate() {
                let is_relay = index < self.urls.len();
                let options = if is_relay {
                    self.each.options(index, &self.urls)?
                } else {
                    self.baseline_options(url)?
                };
                let best = self
                    .prices
                    .iter()
                    .filter_map(|quote| Some((quote.fit(name, model)?, quote)))
                    .max_by_key(|(fit, _)| *fit);
                let contender = Contender {
                    target: Target::new(Some(name), url, model, &options)
                        .with_context(|| name.clone())?
                        .into(),
                    price: best.map(|(_, quote)| Price { currency: Some(self.currency), ..quote.price }),
                    baseline: self.baseline.as_ref().map(|_| number).filter(|_| is_relay),
                    tokenizer: tokenizer.clone(),
                };
                if is_relay { &mut field.relays } else { &mut field.baselines }.push(contender);
            }
        }
        Ok(field)
    }

    /// The relays' key and headers go to the baseline only if it is on their host.
    fn baseline_options(&self, url: &str) -> Result<Options> {
        let mut options = self.each.shared.clone();
        let is_near = is_one_host(self.urls.iter().map(String::as_str).chain([url]))?;
        if !is_near {
            (options.headers, options.key_header) = (Vec::new(), None);
        }
        if !is_near || self.each.keys() > 1 || self.baseline_key_env.is_some() {
            options.no_key &= self.baseline_key_env.is_none() && !is_provider(url)?;
            (options.key_env, options.key_file) = (self.baseline_key_env.clone(), None);
            let has_key = options.no_key || options.key_env.is_some() || is_provider(url)?;
            ensure!(
                has_key,
                "name the baseline's key with --baseline-key-env; a relay's key is not sent to it"
            );
        }
        Ok(options)
    }
}

/// The options of `check`, of which the key may be given once for each relay.
pub struct EachRelay {
    pub shared: Options,
    key_envs: Vec<String>,
    key_files: Vec<PathBuf>,
}

impl EachRelay {
    fn keys(&self) -> usize {
        self.key_envs.len() + self.key_files.len()
    }

    /// One relay's key must not reach another, so one key serves several only if they share a host.
    fn options(&self, index: usize, urls: &[String]) -> Result<Options> {
        let is_shared = is_one_host(urls.iter().map(String::as_str))?;
        ensure!(
            is_shared || self.shared.headers.is_empty(),
            "a header may be a secret, so it is not sent to several hosts; give each relay its own in a --config"
        );
        let index = match self.keys() {
            0 => 0,
            1 if is_shared => 0,
            keys if keys == urls.len() => index,
            _ => bail!(
                "each relay has its own key: give --key-env or --key-file {} times, in the order of the URLs",
                urls.len()
            ),
        };
        let (key_env, key_file) = (self.key_envs.get(index).cloned(), self.key_files.get(index).cloned());
        Ok(Options { key_env, key_file, ..self.shared.clone() })
    }
}

impl clap::Args for EachRelay {
    fn augment_args(command: Command) -> Command {
        let repeated = |arg: clap::Arg, help: &'static str| arg.action(ArgAction::Append).help(help);
        let command = Options::augment_args(command)
            .mut_arg("key_env", |arg| {
                repeated(arg, "The variable that holds a relay's key; once for each URL, in order")
            })
            .mut_arg("key_file", |arg| {
                repeated(arg, "A file that holds a relay's key; once for each URL, in order")
            })
            .mut_arg("context_tokens", |arg| arg.help("The longest prompt to send [default: 32000]"))
            .mut_arg("reuse_after", |arg| {
                arg.help("How long to leave a connection idle before using it again [default: 3.6s]")
            })
            .mut_arg("body", |arg| {
                arg.value_name("JSON").help("A JSON object to merge into each request's body")
            });
        NOT_FOR_AUDITS.iter().fold(command, |command, name| command.mut_arg(name, |arg| arg.hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for EachRelay {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let shared = Options::from_arg_matches(matches)?;
        if NOT_FOR_AUDITS.iter().any(|name| matches.contains_id(name))
            || shared.body.as_ref().is_some_and(|body| body.is_string())
        {
            let message =
                "an audit asks its own questions, so it takes no workload, prompt, pattern or body file";
            return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message));
        }
        Ok(Self {
            shared,
            key_envs: matches.get_many("key_env").into_iter().flatten().cloned().collect(),
            key_files: matches.get_many("key_file").into_iter().flatten().cloned().collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// One `--price`.
#[derive(Clone)]
struct Quote {
    /// Empty for every relay and model.
    subject: String,
    price: Price,
}

impl Quote {
    /// How exactly it names this relay and model.
    fn fit(&self, name: &str, model: &str) -> Option<usize> {
        ["", model, name, &format!("{name}@{model}")].iter().rposition(|subject| *subject == self.subject)
    }
}

impl FromStr for Quote {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (subject, amounts) = text.rsplit_once('=').unwrap_or(("", text));
        let amount = |text: &str| {
            text.trim().parse::<f64>().ok().filter(|amount| amount.is_finite() && *amount >= 0.0)
        };
        let amounts = amounts.split_once('/').and_then(|(input, output)| amount(input).zip(amount(output)));
        let (input, output) =
            amounts.context("expected two amounts, such as 2.5/10 or relay.example=2.5/10")?;
        Ok(Self { subject: subject.trim().into(), price: Price { input, output, currency: None } })
    }
}

/// Each URL's host and port, and a number where several share those. A path may hold a token, so it is no part of a name.
fn names(urls: &[&String]) -> Result<Vec<String>> {
    let hosts: Vec<String> =
        urls.iter().map(|url| Ok(endpoint::parse(url)?.authority().into())).collect::<Result<_>>()?;
    let name = |(index, host): (usize, &String)| match hosts.iter().filter(|other| *other == host).count() {
        1 => host.clone(),
        _ => format!("{host}#{}", index + 1),
    };
    Ok(hosts.iter().enumerate().map(name).collect())
}

fn is_one_host<'a>(urls: impl Iterator<Item = &'a str>) -> Result<bool> {
    let urls: Vec<url::Url> = urls.map(endpoint::parse).collect::<Result<_>>()?;
    Ok(urls.windows(2).all(|pair| pair[0].host() == pair[1].host()))
}

/// Whether some API's usual variable would go there unasked.
fn is_provider(url: &str) -> Result<bool> {
    let url = endpoint::parse(url)?;
    Ok(<probe_core::model::Api as strum::VariantArray>::VARIANTS
        .iter()
        .any(|api| super::key::usual_variable(*api, &url).is_ok()))
}

const NOT_FOR_AUDITS: [&str; 4] = ["workload", "prompt", "prompt_file", "expect"];
